// Which JIT caches a change sets aside, and which it brings back.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Adds the swaps for the caches of one service whose stack changes.
void PlanCaches(NodePlan& plan, const ServiceState& service);

// Stands for all of a stack that decides what a unit compiles. "0" for a unit that it lacks.
std::string CacheKeyOf(const v1::Stack& stack, const std::string& unit);

}  // namespace gpuform::agent
