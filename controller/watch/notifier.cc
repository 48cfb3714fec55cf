#include "controller/watch/notifier.h"

#include "common/catalogue.h"
#include "controller/rollout/steady_time.h"

namespace gpuform::controller {
namespace {

using std::chrono::seconds;
using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kNotifyTick{500};
constexpr int kMaxBackoffDoublings = 6;
constexpr seconds kMaxRetryAfter{3600};

}  // namespace

StatusOr<std::unique_ptr<Notifier>> Notifier::Start(const Webhook& webhook,
                                                    const AlertQueue::Options& options,
                                                    const Context& context) {
  std::unique_ptr<Notifier> notifier(new Notifier(webhook, options, context));
  const Status loaded = context.duties().confirmed ? notifier->queue_.Load() : OkStatus();
  if (IdOf(loaded) != FindingId::kRecordsUnreachable) RETURN_IF_ERROR(loaded);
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
  for (bool just_sent = false;;) {
    {
      std::unique_lock lock(mutex_);
      // A backlog is sent without pauses.
      if (stop_asked_.wait_for(lock, just_sent ? 0 * kNotifyTick : kNotifyTick,
                               [&] { return stopping_; }))
        return;
    }
    UpdateQueue();
    const std::optional<std::string> body = queue_.Next();
    just_sent = body && steady_clock::now() >= retry_at_ && Send(*body);
    if (just_sent) queue_.Pop();
  }
}

void Notifier::UpdateQueue() {
  const bool was_alone = queue_.alone();
  queue_.Update(context_.fleet, context_.rollouts.MovingHosts(), context_.duties(), Now(),
                SteadyNow());
  if (context_.store.shared() && queue_.alone() != was_alone) {
    context_.say(was_alone ? "alerts are stored in the database again"
                           : "warning: alerts are now sent without the database");
  }
  context_.counts.sending = queue_.sends();
  context_.counts.waiting = queue_.CountWaiting();
  context_.counts.dropped += queue_.TakeOverflow();
}

bool Notifier::Send(const std::string& body) {
  const auto [status, retry_after] = webhook_.Post(body);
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
