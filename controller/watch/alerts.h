// Turns the hosts' troubles into messages: one alert for each cause, however many hosts have it.
// Use it from one thread.
#pragma once

#include <deque>

#include "controller/watch/board.h"

namespace gpuform::controller {

// In milliseconds.
struct AlertTimes {
  // How long an alert's hosts must stay the same before it is sent.
  int64_t gather = 0;
  // The least time before a change of its hosts is sent.
  int64_t interval = 0;
  // How long an agent may be silent.
  int64_t grace = 0;
};

class Alerts {
 public:
  struct Alert {
    // With the worst severity among the hosts, and that host's detail.
    Trouble trouble;
    // To the detail of each.
    std::map<std::string, std::string> hosts;
    // These are set once it has been announced.
    int64_t started_at = 0;
    int64_t sent_at = 0;
    uint32_t messages = 0;
  };

  explicit Alerts(const AlertTimes& times) : times_(times) {}

  // What has been announced, and what has not been delivered.
  std::string Text() const;
  // Returns whether `text` could be read.
  bool Restore(const std::string& text);

  // Adds to `unsent`, and returns whether it did. The hosts in `moving` may be silent.
  bool Update(const Board& board, const std::set<std::string>& moving, int64_t now);
  // Bodies for the webhook, oldest first.
  std::deque<std::string>& unsent() { return unsent_; }

 private:
  // By Trouble::Key.
  using Table = std::map<std::string, Alert>;
  // How an alert has differed from its announcement.
  struct Difference {
    Strings hosts;
    int64_t first_at = 0;
    int64_t last_at = 0;
  };
  Table Observe(const Board& board, const std::set<std::string>& moving, int64_t now);

  const AlertTimes times_;
  Table announced_;
  std::deque<std::string> unsent_;
  std::map<std::string, Difference> differences_;
  // So that a fault which comes and goes waits for the interval too.
  std::map<std::string, int64_t> resolved_at_;
  // When a rollout last had the host.
  std::map<std::string, int64_t> excused_at_;
};

}  // namespace gpuform::controller
