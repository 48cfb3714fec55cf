// Plans the swaps of JIT caches. Kernels that were compiled for one stack may crash on another, so
// a change sets a service's caches aside, and brings back those that it had with the new stack
// before. A cache whose compiler is not affected stays in place: see cache_compilers.h.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Adds the swaps for the caches of one service whose stack changes.
void PlanCaches(NodePlan& plan, const ServiceState& service);

// For a service that is restarted with the toolkit and the environment that it has. Its caches stay
// in place, but may hold a killed build's lock, or modules from another host.
void PlanUnchangedCaches(NodePlan& plan, const ServiceState& service);

// Whether an entry of ResourceStates::cache_swaps moves nothing. Such an entry lets
// ninja_steps.h rewrite ninja's files in the cache.
inline bool StaysInPlace(const stored::CacheSwap& swap) { return swap.from() == swap.to(); }

// A digest of all in a stack that may decide what a unit compiles. It names the unit's kept caches,
// and is "0" for a unit that the stack does not have.
std::string CacheKeyOf(const v1::Stack& stack, const std::string& unit);
// Whether the unit has had that key in some generation, or before gpuform managed it.
bool HasHadCacheKey(const NodeSnapshot& node, const std::string& unit, const std::string& key);

}  // namespace gpuform::agent
