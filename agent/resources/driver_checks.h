// Whether the node has the driver that its stack names.
#pragma once

#include "agent/resources/checklist.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Adds nothing for a stack whose driver gpuform does not install.
void CheckStackDriver(const NodePlan& plan, Checklist& list);

}  // namespace gpuform::agent
