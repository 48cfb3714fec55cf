// Decides for how long a node that reboots is waited for. A change may reboot it more than once, so
// the time starts again whenever the node shows that it is getting on.
#pragma once

#include <chrono>
#include <set>
#include <string>

#include "common/status.h"

namespace gpuform::controller {

// A host with eight GPUs and terabytes of memory can spend a quarter of an hour in its firmware.
inline constexpr std::chrono::seconds kDefaultRebootTimeout = std::chrono::minutes(30);

class RebootTimer {
 public:
  using Clock = std::chrono::steady_clock;

  RebootTimer() = default;
  explicit RebootTimer(std::chrono::seconds timeout) : timeout_(timeout) {}

  // From now on the node may be silent, since its change may reboot it.
  void Start(Clock::time_point now = Clock::now());
  // The node has said, in that boot, that it is about to reboot.
  void OnAnnounced(const std::string& boot_id, Clock::time_point now = Clock::now());
  // The node has answered, in that boot, that its change goes on. That starts the time again,
  // unless the node should have left that boot, or has rebooted more often than any change does.
  void OnAnswer(const std::string& boot_id, Clock::time_point now = Clock::now());
  void Extend(Clock::duration time) { deadline_ += time; }

  bool running() const { return running_; }
  // Whether the node has said that it is about to leave that boot.
  bool IsLeaving(const std::string& boot_id) const { return left_boots_.contains(boot_id); }
  // reboot.lost, as Unavailable, once the time is up. `silence` is why the node was last not
  // reached, or OK if it answered.
  Status Check(const Status& silence, Clock::time_point now = Clock::now()) const;

 private:
  std::chrono::seconds timeout_ = kDefaultRebootTimeout;
  bool running_ = false;
  Clock::time_point deadline_;
  std::set<std::string> boots_;
  std::set<std::string> left_boots_;
};

}  // namespace gpuform::controller
