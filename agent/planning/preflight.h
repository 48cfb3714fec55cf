// Refuses a change that the node's disks could not take.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Fails if a folder that the plan writes in is read-only, or its file system too full.
Status CheckDisks(const NodePlan& plan);

}  // namespace gpuform::agent
