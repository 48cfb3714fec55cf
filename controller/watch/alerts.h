// Decides when to tell the webhook what. There is one alert for each cause, however many hosts have
// it. It reads no clock and sends nothing; Notifier does both. Use it from one thread.
#pragma once

#include <deque>
#include <set>

#include "controller/watch/alert_message.h"
#include "controller/watch/fleet_state.h"

namespace gpuform::controller {

// In milliseconds.
struct AlertTimes {
  // How long an alert's hosts must stay the same before it is sent (--alert-wait).
  int64_t gather = 0;
  // The least time between two messages about a change of its hosts (--alert-interval).
  int64_t interval = 0;
  // How long an agent may be silent (--silent-after).
  int64_t grace = 0;
};

class Alerts {
 public:
  explicit Alerts(const AlertTimes& times) : times_(times) {}

  // What has been announced, and what has not been delivered, so that a restart repeats nothing.
  // serve.db holds this text, so its form never changes.
  std::string Serialize() const;
  // Returns whether `text` could be read.
  bool Restore(const std::string& text);

  // Adds the messages that are due to unsent(), and returns whether there were any. `moving` names
  // the hosts that a rollout has out of service, which may be silent or pending.
  bool Update(const FleetState& fleet, const std::set<std::string>& moving, int64_t now);
  // Bodies for the webhook, oldest first. The caller removes those that it has delivered.
  std::deque<std::string>& unsent() { return unsent_; }

 private:
  // By AlertCondition::Key.
  using AlertMap = std::map<std::string, Alert>;
  // A change to an alert's hosts that has not been announced yet.
  struct PendingChange {
    Strings hosts;
    // When the alert first differed from its announcement, and when its hosts last changed.
    int64_t first_at = 0;
    int64_t last_at = 0;
  };
  struct Observation;

  // Every alert as it now stands. One that has been resolved is there, with no hosts.
  AlertMap Observe(const FleetState& fleet, int64_t now);
  void ObserveHost(const std::string& host, const HostAssessment& assessment, int64_t now,
                   Observation& seen);
  // Completes `seen` from the alerts that have been announced.
  void CarryOverAnnounced(Observation& seen);
  // The alert as it was last announced, or one with no hosts.
  Alert LastAnnouncement(const std::string& key, int64_t now) const;
  void Announce(const std::string& key, const Alert& before, Alert alert, int64_t now);

  const AlertTimes times_;
  AlertMap announced_;
  std::deque<std::string> unsent_;
  std::map<std::string, PendingChange> pending_;
  // When each alert was last resolved, so that a fault which comes and goes waits for the interval.
  std::map<std::string, int64_t> resolved_at_;
  // When a rollout last had each host out of service.
  std::map<std::string, int64_t> last_moving_at_;
};

}  // namespace gpuform::controller
