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

Status AlertQueue::Load(bool drop_held) {
  const std::optional<int64_t> known = drop_held ? std::nullopt : version_;
  ASSIGN_OR_RETURN(const auto stored, store_.LoadAlerts(options_.webhook, known));
  if (!stored) return OkStatus();
  // Only the answer to a write was lost, or the database has been restored or made anew. This
  // process knows best what has been sent.
  if (known && (stored->writer == writer_ || stored->version < *known)) {
    version_ = stored->version;
    unsaved_ = true;
    return OkStatus();
  }
  if (!Alerts(options_.times).Restore(stored->text))
    return store_.Damaged("its alerts cannot be read");
  alerts_.Restore(stored->text);
  if (drop_held) held_.clear();
  RedoUnstored();
  version_ = stored->version;
  return OkStatus();
}

void AlertQueue::RedoUnstored() {
  std::deque<std::string>& unsent = alerts_.unsent();
  const auto is_popped = [&](const std::string& body) { return Contains(popped_, body); };
  unsaved_ = std::erase_if(unsent, is_popped) > 0 || !sent_.empty();
  // The webhook knows these ids, so each either goes on or is resolved.
  for (const auto& [id, one] : sent_) {
    if (!alerts_.Redo(one) && !one.alert.hosts.empty() && !alerts_.Stands(one.alert))
      unsent.push_back(RepeatResolvedMessage(one.alert, updated_at_));
  }
  // One that no longer fits is decided anew, if it is still due.
  for (Announcement& one : std::exchange(held_, {})) {
    if (!alerts_.Redo(one)) continue;
    unsent.push_back(one.body);
    held_.push_back(std::move(one));
    unsaved_ = true;
  }
}

Status AlertQueue::Save() {
  if (!unsaved_) return OkStatus();
  const int64_t next = version_.value_or(0) + 1;
  RETURN_IF_ERROR(store_.SaveAlerts(options_.webhook, {next, writer_, alerts_.Serialize()}));
  version_ = next;
  unsaved_ = false;
  popped_.clear();
  held_.clear();
  sent_.clear();
  return OkStatus();
}

int64_t AlertQueue::WaitBeforeAlone(const Duties& duties) const {
  if (!store_.shared()) return 0;
  if (duties.known && !duties.SharesWebhook()) return kWaitWithoutPeers;
  const int factor = duties.Sends() ? 1 : kStandbyWaitFactor;
  return std::max(kWaitWithoutPeers, options_.database_wait) * factor;
}

bool AlertQueue::Rejoin(const Duties& duties) {
  if (!duties.confirmed) return false;
  // A process that another has replaced may itself have been cut off from the hosts, and the other
  // has alerted meanwhile. But a senior's row may also be left from one that stopped in an outage.
  const bool replaced = decided_as_sender_ && !held_.empty() && !duties.Sends();
  if (replaced && !duties.HasLivingSender()) return false;
  if (!Load(replaced).ok()) return false;
  decided_as_sender_ = false;
  return true;
}

void AlertQueue::Decide(const FleetState& fleet, const std::set<std::string>& moving,
                        const Duties& duties, bool for_all_hosts, int64_t now) {
  SharedHosts shared;
  shared.watched_elsewhere = [&](const auto& host) { return duties.IsWatchedElsewhere(host); };
  if (!for_all_hosts) {
    shared.heard_elsewhere = [&](const auto& host) { return duties.IsHeardElsewhere(host); };
    shared.alerted_elsewhere = [&](const auto& host) { return duties.IsAlertedElsewhere(host); };
  }
  if (alerts_.Update(fleet, moving, now, shared)) unsaved_ = true;
  held_.insert(held_.end(), alerts_.latest().begin(), alerts_.latest().end());
  for (; alerts_.unsent().size() > kMaxUnsent; ++overflow_) RemoveOldest();
}

void AlertQueue::Update(const FleetState& fleet, const std::set<std::string>& moving,
                        const Duties& duties, int64_t now, int64_t steady_now) {
  const auto has_waited = [&] {
    return steady_now - failing_since_.value_or(steady_now) >= WaitBeforeAlone(duties);
  };
  updated_at_ = now;
  const bool loaded = Rejoin(duties);
  const bool for_all_hosts = !loaded && has_waited();
  Decide(fleet, moving, duties, for_all_hosts, now);
  if (for_all_hosts || (!loaded && duties.Sends())) decided_as_sender_ = true;
  const Status saved = loaded ? Save() : OkStatus();
  const bool store_works = loaded && (saved.ok() || absl::IsAborted(saved));
  failing_since_ = store_works ? std::nullopt : std::optional(failing_since_.value_or(steady_now));
  alone_ = !store_works && has_waited();
  sends_ = alone_ || (loaded && saved.ok() && duties.Sends());
}

std::optional<std::string> AlertQueue::Next() {
  if (!sends_ || alerts_.unsent().empty()) return std::nullopt;
  const std::string& body = alerts_.unsent().front();
  return alone_ ? MarkedAsMayRepeat(body) : body;
}

void AlertQueue::RemoveOldest() {
  if (!held_.empty() && held_.front().body == alerts_.unsent().front()) {
    const Announcement& one = held_.front();
    const auto sum =
        sent_.try_emplace({one.alert.started_at, one.alert.condition.Key()}, one).first;
    sum->second.alert = one.alert;
    // An alert that has both begun and ended leaves nothing to store.
    if (sum->second.follows == 0 && one.alert.hosts.empty()) sent_.erase(sum);
    held_.pop_front();
  }
  popped_.push_back(std::move(alerts_.unsent().front()));
  if (popped_.size() > kMaxUnsent) popped_.pop_front();
  alerts_.unsent().pop_front();
  unsaved_ = true;
}

void AlertQueue::Pop() {
  RemoveOldest();
  // If this fails, the next Update tries again. The monitor reports a store that fails.
  if (!alone_) Save().IgnoreError();
}

}  // namespace gpuform::controller
