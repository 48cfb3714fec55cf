#include "controller/watch/history_writer.h"

#include "controller/rollout/steady_time.h"
#include "controller/watch/roster.h"

namespace gpuform::controller {
namespace {

constexpr int64_t kHoldEventsFor = 4 * Roster::kDeadAfter;

}  // namespace

HistoryWriter::HistoryWriter(FleetState& fleet, ServeStore& store, Retention retention,
                             std::function<void(const HostEvent&)> on_stored)
    : fleet_(fleet),
      store_(store),
      retention_(retention),
      on_stored_(std::move(on_stored)),
      clock_advanced_at_(SteadyNow()) {}

void HistoryWriter::TakeOwnShare(const Duties& duties, std::vector<ServeStore::Event>& events) {
  const int64_t now = SteadyNow();
  std::deque<HeldEvent> candidates = std::exchange(held_, {});
  for (ServeStore::Event& event : std::exchange(events, {}))
    candidates.push_back({std::move(event), now});
  for (HeldEvent& one : candidates) {
    // A node's own event is the same whoever has heard it, so every process stores it.
    if (!one.event.IsReachability() || duties.RecordsReachability(one.event.event.host)) {
      events.push_back(std::move(one.event));
    } else if (now - one.since < kHoldEventsFor) {
      held_.push_back(std::move(one));
    }
  }
}

int64_t HistoryWriter::AdvanceExpiryTime(int64_t keep_for, int64_t now) {
  const int64_t steady_now = SteadyNow();
  clock_.Advance(steady_now - std::exchange(clock_advanced_at_, steady_now), now, keep_for);
  return clock_.time - keep_for;
}

Status HistoryWriter::Write(const Duties& duties, bool prune, int64_t now) {
  if (!clock_is_loaded_) {
    ASSIGN_OR_RETURN(clock_, store_.LoadRetentionClock(now));
    clock_is_loaded_ = true;
  }
  FleetState::Changes changes = fleet_.TakeChanges(prune);
  TakeOwnShare(duties, changes.events);
  if (changes.hosts.empty() && changes.events.empty()) return OkStatus();
  // No process deletes what another was told to keep.
  Retention longest = retention_;
  for (const Duties::Peer& peer : duties.peers) {
    longest = {std::max(longest.keep_for, peer.keep_for),
               std::max(longest.keep_events, peer.keep_events)};
  }
  const int64_t oldest = AdvanceExpiryTime(longest.keep_for, now);
  // A node repeats its recent events, so those that have expired here would otherwise come back.
  std::erase_if(changes.events, [&](const auto& one) { return one.event.at < oldest; });
  if (Status saved = store_.Save(changes.hosts, changes.events); !saved.ok()) {
    fleet_.PutBack(changes);
    return saved;
  }
  for (const ServeStore::Event& one : changes.events) on_stored_(one.event);
  if (!prune || !duties.DeletesOldHistory()) return OkStatus();
  return store_.Prune(oldest, longest.keep_events, clock_);
}

}  // namespace gpuform::controller
