#include "controller/watch/notifier.h"

#include "controller/rollout/rollout.h"

namespace gpuform::controller {
namespace {

using std::chrono::seconds;
using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kNotifyTick{500};
constexpr size_t kMaxUnsent = 1000;
constexpr int kMaxDoublings = 6;
constexpr seconds kLongestAskedPause{3600};

}  // namespace

StatusOr<std::unique_ptr<Notifier>> Notifier::Start(const Webhook& webhook, const AlertTimes& times,
                                                    const Means& means) {
  std::unique_ptr<Notifier> notifier(new Notifier(webhook, times, means));
  ASSIGN_OR_RETURN(const std::string stored, means.store.LoadAlerts());
  if (!stored.empty() && !notifier->alerts_.Restore(stored)) {
    return means.store.Damaged("its alerts cannot be read");
  }
  means.counts.waiting = notifier->alerts_.unsent().size();
  notifier->thread_ = std::thread(&Notifier::Run, notifier.get());
  return notifier;
}

Notifier::~Notifier() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_asked_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Notifier::Run() {
  std::deque<std::string>& unsent = alerts_.unsent();
  for (bool busy = false;;) {
    {
      std::unique_lock lock(mutex_);
      if (stop_asked_.wait_for(lock, busy ? 0 * kNotifyTick : kNotifyTick,
                               [&] { return stopping_; }))
        return;
    }
    if (alerts_.Update(means_.board, means_.rollouts.Moving(), Now())) unsaved_ = true;
    for (; unsent.size() > kMaxUnsent; ++means_.counts.dropped) unsent.pop_front();
    Save();
    busy = !unsent.empty() && steady_clock::now() >= send_at_ && SendOldest();
    if (!busy) continue;
    unsent.pop_front();
    unsaved_ = true;
    Save();
  }
}

// A full disk must not stop the alerts. The monitor reports it.
void Notifier::Save() {
  if (unsaved_) unsaved_ = !means_.store.SaveAlerts(alerts_.Text()).ok();
  means_.counts.waiting = alerts_.unsent().size();
}

bool Notifier::SendOldest() {
  const auto [status, retry_after] = webhook_.Post(alerts_.unsent().front());
  const std::string whose = "the webhook at " + webhook_.server();
  const std::string failure = MessageOf(status);
  if (absl::IsUnavailable(status)) {
    ++means_.counts.failed;
    if (std::exchange(failure_, failure) != failure)
      means_.say(Format("warning: {} did not take an alert, which will wait: {}", whose, failure));
    const seconds pause(1 << std::min(failures_++, kMaxDoublings));
    send_at_ = steady_clock::now() + std::max(pause, std::min(retry_after, kLongestAskedPause));
    return false;
  }
  if (!status.ok()) {
    means_.say(Format("warning: {} refused an alert, which is dropped: {}", whose, failure));
  } else if (failures_ > 0) {
    means_.say(whose + " takes alerts again");
  }
  ++(status.ok() ? means_.counts.sent : means_.counts.dropped);
  failures_ = 0;
  failure_.clear();
  return true;
}

}  // namespace gpuform::controller
