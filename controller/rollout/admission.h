// Whose turn it is: the part of the scheduler that knows canaries, waves, budgets and pools.
#pragma once

#include "controller/rollout/turns.h"

namespace gpuform::controller {

// Moves the replicas whose turn has come from QUEUED to DRAINING, and gives the others the reason
// why they wait. `replicas` are those of `schedule`.
void Admit(Schedule& schedule, const std::vector<Replica>& replicas, int64_t now);

// Whether `turn` takes up room in `budget`, which must be one of its own.
bool IsOut(const Turn& turn, const rollout::Budget& budget);

}  // namespace gpuform::controller
