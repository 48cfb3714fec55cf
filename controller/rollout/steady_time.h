// A time of day that never jumps, for measuring how long something has lasted.
#pragma once

#include <chrono>

#include "controller/rollout/rollout.h"

namespace gpuform::controller {

// Now() as it would be if no one had set the clock since this process first asked. Time in which
// the machine was suspended does not count.
inline int64_t SteadyNow() {
  const auto ticks = [] {
    return std::chrono::duration_cast<std::chrono::milliseconds>(
               std::chrono::steady_clock::now().time_since_epoch())
        .count();
  };
  static const int64_t kStart = Now() - ticks();
  return kStart + ticks();
}

}  // namespace gpuform::controller
