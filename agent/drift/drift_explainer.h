// Turns the drift findings of a status report into drifts: what changed, from what to what, whether
// a repair can undo it, and which playbook edit would keep it. It only reads the node.
#pragma once

#include <vector>

#include "agent/drift/drift_detail.h"
#include "agent/resources/node_plan.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// Returns one drift for each id and subject among the drift findings of `status`. The loader's
// cache gets none of its own if it only reflects a drift of the loader's configuration.
// The consequence is left to AddConsequences, and `noticed_at` to the caller.
std::vector<DriftDetail> ExplainDrifts(const Records& records, const NodePlan& plan,
                                       const v1::Report& status);

}  // namespace gpuform::agent
