// What a stack needs of the GPUs and the driver: its `requires`, and the lowest driver that its
// toolkits run on. gpuform checks these and never changes them.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Refuses a node that does not meet them, with the steps to mend it.
Status RequireHardware(const Draft& draft);

void CheckRequirements(const Draft& draft, Checklist& list);

// What probes compile for: the node's GPUs, else the required capability. 120 stands for 12.0.
std::vector<uint32_t> TargetCapabilities(const Draft& draft);

}  // namespace gpuform::agent
