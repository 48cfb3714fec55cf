// The clock by which `gpuform serve` decides that history is old enough to delete.
//
// The time of day cannot be trusted with that: after a start with the clock set a year ahead, all
// history would look old. And nothing tells that apart from a year of downtime. So this clock
// advances only while `serve` runs, is stored across restarts, and is never ahead of the time of
// day. It catches up with a gap once `serve` has run for the whole retention period since, because
// by then everything from before the gap has expired, whichever it was.
//
// Pure. Times are in milliseconds.
#pragma once

#include <cstdint>

namespace gpuform::controller {

struct RetentionClock {
  // `elapsed` is the running time since the last call, by a clock that cannot be set.
  void Advance(int64_t elapsed, int64_t time_of_day, int64_t retention);

  // Since 1970.
  int64_t time = 0;
  // A gap behind the time of day that is yet to be closed, and the running time since it was seen.
  int64_t gap = 0;
  int64_t gap_age = 0;
};

}  // namespace gpuform::controller
