// Compares a plan's desired paths with the node. This is the one place that decides which live
// paths change, and that remembers what stood at each before gpuform did.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Fills in NodePlan::path_steps with their lines in the plan, DesiredPaths::differences, and the
// paths that the next node owns.
Status ComparePaths(NodePlan& plan);

// Such as "a link to /usr/local/cuda-13.0", or "missing".
std::string DescribeEntry(const stored::Entry& entry);

}  // namespace gpuform::agent
