#include "controller/watch/retention_clock.h"

#include <algorithm>

namespace gpuform::controller {

void RetentionClock::Advance(int64_t elapsed, int64_t time_of_day, int64_t retention) {
  time = std::min(time + elapsed, time_of_day);
  // The gap shrinks when the time of day is corrected. It never grows, since a later leap must wait
  // for a retention period of its own.
  gap = std::min(gap, time_of_day - time);
  gap_age += elapsed;
  if (gap > 0 && gap_age < retention) return;
  time += gap;
  gap = time_of_day - time;
  gap_age = 0;
}

}  // namespace gpuform::controller
