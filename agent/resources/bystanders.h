// Finds who stands in the way of a change, without being a part of it.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Refuses if a process on the GPUs belongs to no managed unit, or if reloading systemd would take
// the GPUs from containers.
Status CheckBystanders(const NodePlan& plan, const probe::Gpus& gpus);

}  // namespace gpuform::agent
