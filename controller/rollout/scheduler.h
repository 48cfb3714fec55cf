// Decides what a rollout does next. It is pure: it reads no clock, file or node. events.h has the
// other ways in which a schedule changes.
#pragma once

#include <vector>

#include "controller/rollout/turns.h"

namespace gpuform::controller {

struct Decision {
  // To be stored before anything is started. Each waiting turn says why, and since when.
  Schedule next;
  // Indexes of the turns whose `step` is to be started, and of those whose step is not wanted now.
  std::vector<int> start;
  std::vector<int> cancel;
  // When to decide again even if no step has ended. 0 means never.
  int64_t wake_at = 0;
  // No step runs or will: the rollout has ended, or its `reason` says why it cannot go on.
  bool over = false;
};

Decision Decide(Schedule schedule, int64_t now);

// What `schedule` comes to if every step succeeds, with each turn's `canary` and `wave`. `order`
// gets the turns' indexes as their switches begin.
Schedule Foresee(Schedule schedule, std::vector<int>& order);

}  // namespace gpuform::controller
