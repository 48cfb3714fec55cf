#include "controller/watch/alert_queue.h"

#include "controller/records/schema.h"

namespace gpuform::controller {
namespace {

// Beyond this many, the oldest messages are dropped.
constexpr size_t kMaxUnsent = 1000;
// A process with no peer waits only this many milliseconds, in which it would learn that it was
// suspended and has been replaced.
constexpr int64_t kWaitWithoutPeers = 5000;
constexpr int kStandbyWaitFactor = 5;

}  // namespace

AlertQueue::AlertQueue(ServeStore& store, Options options)
    : store_(store), options_(std::move(options)), writer_(RandomId()), alerts_(options_.times) {}

Status AlertQueue::Load() {
  ASSIGN_OR_RETURN(const auto stored, store_.LoadAlerts(options_.webhook, version_));
  if (!stored) return OkStatus();
  // Only the answer to a write was lost, or the database has been restored or made anew. This
  // process knows best what has been sent.
  if (version_ && (stored->writer == writer_ || stored->version < *version_)) {
    version_ = stored->version;
    unsaved_ = true;
    return OkStatus();
  }
  Alerts earlier(options_.times);
  if (!earlier.Restore(stored->text)) return store_.Damaged("its alerts cannot be read");
  // What this process has not stored is dropped, and is announced again if it is still due. But if
  // it began without the store, it has not been deciding on the same alerts as another.
  if (!version_ && unsaved_) {
    alerts_.AddEarlier(earlier);
  } else {
    alerts_.Restore(stored->text);
    const auto is_popped = [&](const std::string& body) { return Contains(popped_, body); };
    unsaved_ = std::erase_if(alerts_.unsent(), is_popped) > 0;
  }
  version_ = stored->version;
  return OkStatus();
}

Status AlertQueue::Save() {
  if (!unsaved_) return OkStatus();
  const int64_t next = version_.value_or(0) + 1;
  RETURN_IF_ERROR(store_.SaveAlerts(options_.webhook, {next, writer_, alerts_.Serialize()}));
  version_ = next;
  unsaved_ = false;
  popped_.clear();
  return OkStatus();
}

int64_t AlertQueue::WaitBeforeAlone(const Duties& duties) const {
  if (!store_.shared()) return 0;
  if (duties.known && !duties.SharesWebhook()) return kWaitWithoutPeers;
  const int factor = duties.Sends() ? 1 : kStandbyWaitFactor;
  return std::max(kWaitWithoutPeers, options_.database_wait) * factor;
}

void AlertQueue::Update(const FleetState& fleet, const std::set<std::string>& moving,
                        const Duties& duties, int64_t now, int64_t steady_now) {
  const auto has_waited = [&] {
    return steady_now - failing_since_.value_or(steady_now) >= WaitBeforeAlone(duties);
  };
  // A process that has been alone may itself have been cut off from the hosts. So what it has
  // decided meanwhile stands only if it is still the one that sends.
  if (may_repeat_ && duties.confirmed && !duties.Sends()) {
    version_.reset();
    unsaved_ = false;
  }
  const bool loaded = duties.confirmed && Load().ok();
  if (loaded || has_waited()) {
    const SharedHosts shared = {
        [&](const std::string& host) { return duties.IsWatchedElsewhere(host); },
        [&](const std::string& host) { return loaded && duties.IsAlertedElsewhere(host); }};
    if (alerts_.Update(fleet, moving, now, shared)) unsaved_ = true;
    for (auto& unsent = alerts_.unsent(); unsent.size() > kMaxUnsent; ++overflow_)
      unsent.pop_front();
  }
  const Status saved = loaded ? Save() : OkStatus();
  const bool store_works = loaded && (saved.ok() || absl::IsAborted(saved));
  failing_since_ = store_works ? std::nullopt : std::optional(failing_since_.value_or(steady_now));
  alone_ = !store_works && has_waited();
  sends_ = alone_ || (loaded && saved.ok() && duties.Sends());
  may_repeat_ = alone_ && (!duties.known || duties.SharesWebhook());
}

std::optional<std::string> AlertQueue::Next() {
  if (!sends_ || alerts_.unsent().empty()) return std::nullopt;
  const std::string& body = alerts_.unsent().front();
  return may_repeat_ ? MarkedAsMayRepeat(body) : body;
}

void AlertQueue::Pop() {
  popped_.push_back(std::move(alerts_.unsent().front()));
  if (popped_.size() > kMaxUnsent) popped_.pop_front();
  alerts_.unsent().pop_front();
  unsaved_ = true;
  // If this fails, the next Update tries again. The monitor reports a store that fails.
  if (!alone_) Save().IgnoreError();
}

}  // namespace gpuform::controller
