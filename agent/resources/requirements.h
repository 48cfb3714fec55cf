// What a stack needs of the GPUs and the driver: its `requires`, and the lowest driver that its
// toolkits run on. gpuform checks these and never changes them.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// What probes compile for: the node's GPUs, else the required capability. 120 stands for 12.0.
std::vector<uint32_t> TargetCapabilities(const NodePlan& plan);

}  // namespace gpuform::agent
