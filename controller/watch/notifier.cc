#include "controller/watch/notifier.h"

#include "controller/rollout/rollout.h"

namespace gpuform::controller {
namespace {

using std::chrono::seconds;
using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kNotifyTick{500};
// Beyond this many, the oldest messages are dropped.
constexpr size_t kMaxUnsent = 1000;
constexpr int kMaxBackoffDoublings = 6;
constexpr seconds kMaxRetryAfter{3600};

}  // namespace

StatusOr<std::unique_ptr<Notifier>> Notifier::Start(const Webhook& webhook, const AlertTimes& times,
                                                    const Context& context) {
  std::unique_ptr<Notifier> notifier(new Notifier(webhook, times, context));
  ASSIGN_OR_RETURN(const std::string stored, context.store.LoadAlerts());
  if (!stored.empty() && !notifier->alerts_.Restore(stored)) {
    return context.store.Damaged("its alerts cannot be read");
  }
  context.counts.waiting = notifier->alerts_.unsent().size();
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
  for (bool just_sent = false;;) {
    {
      std::unique_lock lock(mutex_);
      // A backlog is sent without pauses.
      if (stop_asked_.wait_for(lock, just_sent ? 0 * kNotifyTick : kNotifyTick,
                               [&] { return stopping_; }))
        return;
    }
    if (alerts_.Update(context_.fleet, context_.rollouts.MovingHosts(), Now())) unsaved_ = true;
    for (; unsent.size() > kMaxUnsent; ++context_.counts.dropped) unsent.pop_front();
    Save();
    just_sent = !unsent.empty() && steady_clock::now() >= retry_at_ && SendOldest();
    if (!just_sent) continue;
    unsent.pop_front();
    unsaved_ = true;
    Save();
  }
}

// A full disk must not stop the alerts. The monitor reports it.
void Notifier::Save() {
  if (unsaved_) unsaved_ = !context_.store.SaveAlerts(alerts_.Serialize()).ok();
  context_.counts.waiting = alerts_.unsent().size();
}

bool Notifier::SendOldest() {
  const auto [status, retry_after] = webhook_.Post(alerts_.unsent().front());
  const std::string webhook_name = "the webhook at " + webhook_.server();
  const std::string failure = MessageOf(status);
  if (absl::IsUnavailable(status)) {
    ++context_.counts.failed;
    if (std::exchange(failure_, failure) != failure)
      context_.say(Format("warning: {} did not accept an alert, which will be sent again: {}",
                          webhook_name, failure));
    const seconds pause(1 << std::min(failures_++, kMaxBackoffDoublings));
    retry_at_ = steady_clock::now() + std::max(pause, std::min(retry_after, kMaxRetryAfter));
    return false;
  }
  if (!status.ok()) {
    context_.say(
        Format("warning: {} refused an alert, which is dropped: {}", webhook_name, failure));
  } else if (failures_ > 0) {
    context_.say(webhook_name + " accepts alerts again");
  }
  ++(status.ok() ? context_.counts.sent : context_.counts.dropped);
  failures_ = 0;
  failure_.clear();
  return true;
}

}  // namespace gpuform::controller
