#include "controller/fleet/reboot_timer.h"

namespace gpuform::controller {
namespace {

// One reboot for the new driver, one after its panic, and one for the old driver.
constexpr size_t kMaxReboots = 3;

std::string TimeoutText(std::chrono::seconds time) {
  return time.count() % 60 == 0 ? Format("{}m", time.count() / 60) : Format("{}s", time.count());
}

}  // namespace

void RebootTimer::Start(Clock::time_point now) {
  running_ = true;
  deadline_ = now + timeout_;
}

void RebootTimer::OnAnnounced(const std::string& boot_id, Clock::time_point now) {
  OnAnswer(boot_id, now);
  left_boots_.insert(boot_id);
}

void RebootTimer::OnAnswer(const std::string& boot_id, Clock::time_point now) {
  boots_.insert(boot_id);
  if (!IsLeaving(boot_id) && boots_.size() <= kMaxReboots + 1) Start(now);
}

Status RebootTimer::Check(const Status& silence, Clock::time_point now) const {
  if (!running_ || now < deadline_) return OkStatus();
  std::string what = Format("it has not come back from its reboot within {}: {}",
                            TimeoutText(timeout_), MessageOf(silence));
  if (boots_.size() > kMaxReboots + 1) {
    what = Format("it has rebooted {} times, and its change has not ended", boots_.size() - 1);
  } else if (silence.ok()) {
    what = Format("it was to reboot, and has not begun to within {}", TimeoutText(timeout_));
  }
  return Unavailable("{}", what)
      .Id(FindingId::kRebootLost)
      .Fix(
          "Look at the host's console. Once it has booted, it finishes or undoes the change by "
          "itself. If it is only slow, raise `reboot_timeout` under the playbook's `rollout`.");
}

}  // namespace gpuform::controller
