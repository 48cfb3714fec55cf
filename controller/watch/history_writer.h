// Stores what a FleetState has learnt, and deletes old history. Use it from one thread.
#pragma once

#include <deque>

#include "controller/watch/duties.h"
#include "controller/watch/fleet_state.h"

namespace gpuform::controller {

class HistoryWriter {
 public:
  // How long history is kept, in milliseconds, and how many events at most.
  struct Retention {
    int64_t keep_for = 0;
    size_t keep_events = 0;
  };

  // `fleet` and `store` must outlive it. `on_stored` gets each event once it is stored.
  HistoryWriter(FleetState& fleet, ServeStore& store, Retention retention,
                std::function<void(const HostEvent&)> on_stored);

  // Stores what is new. With `prune`, it also stores when each host was last heard, and deletes old
  // history. What cannot be stored is kept for the next call.
  Status Write(const Duties& duties, bool prune, int64_t now);

 private:
  struct HeldEvent {
    ServeStore::Event event;
    // By SteadyNow().
    int64_t since = 0;
  };
  // Holds back from `events` those that another process stores, and adds those held before that are
  // now this one's to store.
  void TakeOwnShare(const Duties& duties, std::vector<ServeStore::Event>& events);
  // Advances the retention clock, and returns the time before which history has expired.
  int64_t AdvanceExpiryTime(int64_t keep_for, int64_t now);

  FleetState& fleet_;
  ServeStore& store_;
  const Retention retention_;
  const std::function<void(const HostEvent&)> on_stored_;
  // Events that a senior process should store. They are kept for a while, since it may have died.
  std::deque<HeldEvent> held_;
  RetentionClock clock_;
  bool clock_is_loaded_ = false;
  // SteadyNow() when that clock was last advanced.
  int64_t clock_advanced_at_;
};

}  // namespace gpuform::controller
