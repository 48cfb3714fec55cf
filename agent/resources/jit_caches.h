// Plans the swaps of JIT caches. Kernels that were compiled for one stack may crash on another, so
// a change sets a service's caches aside, and brings back those that it had with the new stack
// before.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Adds the swaps for the caches of one service whose stack changes.
void PlanCaches(NodePlan& plan, const ServiceState& service);

// A digest of all in a stack that decides what a unit compiles. It names the unit's kept caches,
// and is "0" for a unit that the stack does not have.
std::string CacheKeyOf(const v1::Stack& stack, const std::string& unit);

}  // namespace gpuform::agent
