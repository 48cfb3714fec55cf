// Decides whose turn it is. This is the part of the scheduler that knows canaries, waves, budgets
// and pools.
#pragma once

#include "controller/rollout/schedule.h"

namespace gpuform::controller {

// Moves the replicas whose turn has come from kQueued to kDraining, and gives each of the others
// the reason why it waits. `replicas` must be those of `schedule`.
void Admit(Schedule& schedule, const std::vector<Replica>& replicas, int64_t now);

}  // namespace gpuform::controller
