// Decides what a rollout does next. It is pure: it reads no clock, file or node. transitions.h has
// the other ways in which a schedule changes.
#pragma once

#include <vector>

#include "controller/rollout/schedule.h"

namespace gpuform::controller {

struct Decision {
  // To be stored before anything is started. Each waiting host says why, and since when.
  Schedule next;
  // Indexes of the hosts whose `step` is to be started.
  std::vector<size_t> start;
  // Indexes of the hosts whose running step is no longer wanted.
  std::vector<size_t> cancel;
  // When to decide again even if no step has ended. 0 means never.
  int64_t wake_at = 0;
  // No step runs or will: the rollout has ended, or its `reason` says why it cannot go on.
  bool over = false;
};

// `now` is in milliseconds since 1970.
Decision Decide(Schedule schedule, int64_t now);

struct Prediction {
  // The schedule when nothing is left to do, with each host's batch.
  Schedule end;
  // Indexes of the hosts, in the order in which their switches begin.
  std::vector<size_t> order;
};

// Plays `schedule` through as if every step succeeded.
Prediction Predict(Schedule schedule);

}  // namespace gpuform::controller
