// What a stack needs of the GPUs and the driver: its `requires`, and the lowest driver that its
// toolkits run on. These are only checked. A stack's `driver` is judged in place of the loaded one.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// The compute capabilities that probes compile for: those of the node's GPUs, or else the required
// one. 120 stands for 12.0.
std::vector<uint32_t> TargetCapabilities(const NodePlan& plan);

}  // namespace gpuform::agent
