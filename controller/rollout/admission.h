// Decides whose turn it is. This is the part of the scheduler that knows canaries, waves, budgets
// and pools.
#pragma once

#include "controller/rollout/schedule_editor.h"

namespace gpuform::controller {

// Moves the replicas whose turn has come from kQueued to kDraining, and tells the first `explained`
// of the others why they wait. Returns whether a budget or a pool has held any back.
bool Admit(ScheduleEditor& editor, size_t explained, int64_t now);

}  // namespace gpuform::controller
