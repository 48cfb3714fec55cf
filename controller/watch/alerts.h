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

// The hosts that other `gpuform serve` processes watch for the same webhook.
struct SharedHosts {
  // Whether another one watches the host, hears it, and has the job of alerting about it.
  std::function<bool(const std::string&)> watched_elsewhere = [](auto&) { return false; };
  std::function<bool(const std::string&)> heard_elsewhere = [](auto&) { return false; };
  std::function<bool(const std::string&)> alerted_elsewhere = [](auto&) { return false; };
};

// A change to an alert that Alerts::Update has decided on.
struct Announcement {
  // As it is afterwards.
  Alert alert;
  // How many messages the alert had before.
  uint32_t follows = 0;
  std::string body;
};

class Alerts {
 public:
  explicit Alerts(const AlertTimes& times) : times_(times) {}

  // What has been announced, and what has not been delivered, so that a restart repeats nothing.
  // This text is stored, so its form is only ever added to.
  std::string Serialize() const;
  // Replaces all that with `text`, and returns whether it could be read. An empty one has nothing.
  bool Restore(const std::string& text);
  // Makes again a change that Restore has undone, but adds no message. Returns false, and does
  // nothing, if another process has announced something else about that cause.
  bool Redo(const Announcement& announcement);
  // Whether that alert stands, under the same id.
  bool Stands(const Alert& alert) const;

  // Adds the messages that are due to unsent(), and returns whether there is something new to
  // store. `moving` names the hosts that a rollout has out of service, which may be silent or
  // pending.
  bool Update(const FleetState& fleet, const std::set<std::string>& moving, int64_t now,
              const SharedHosts& shared = {});
  // Bodies for the webhook, oldest first. The caller removes those that it has delivered.
  std::deque<std::string>& unsent() { return unsent_; }
  // What the last Update has announced.
  const std::vector<Announcement>& latest() const { return latest_; }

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
  // An announced alert, with those of its hosts that are no longer watched, and since when.
  struct Departure {
    Alert alert;
    int64_t at = 0;
  };
  struct Observation;

  // Moves hosts between `announced_` and `departed_`, and returns whether it moved any.
  bool FollowInventory(const std::function<bool(const std::string&)>& is_watched, int64_t now);
  // Every alert as it now stands. One that has been resolved is there, with no hosts.
  AlertMap Observe(const FleetState& fleet, const SharedHosts& shared, int64_t now);
  void ObserveHost(const std::string& host, const HostAssessment& assessment, int64_t now,
                   Observation& seen);
  // Completes `seen` from the alerts that have been announced.
  void CarryOverAnnounced(Observation& seen);
  // The alert as it was last announced, or one with no hosts.
  Alert LastAnnouncement(const std::string& key, int64_t now) const;
  void Announce(const std::string& key, const Alert& before, Alert alert, int64_t now);
  void RecordAnnounced(const std::string& key, Alert alert);

  const AlertTimes times_;
  AlertMap announced_;
  // By AlertCondition::Key. A host that is soon back in the inventory raises no alert anew.
  std::map<std::string, Departure> departed_;
  std::deque<std::string> unsent_;
  std::vector<Announcement> latest_;
  std::map<std::string, PendingChange> pending_;
  // When each alert was last resolved, so that a fault which comes and goes waits for the interval.
  std::map<std::string, int64_t> resolved_at_;
  // When each host's silence last did not count: a rollout had it, or another process heard it.
  std::map<std::string, int64_t> excused_at_;
};

}  // namespace gpuform::controller
