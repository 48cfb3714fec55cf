// Compares a stack with the node, and returns the steps that would make them match. It only reads.
#pragma once

#include "agent/resources/node_plan.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// The plan for `intent`, with all its refusals. A plan that has refusals, or questions for the
// controller, has no token.
NodePlan PlanWithRefusals(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                          Intent intent);

// The same, but its first refusal is an error. It must still pass EnforcePolicy before it is
// applied.
StatusOr<NodePlan> BuildPlan(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                             Intent intent);

// IntentOf, BuildPlan and EnforcePolicy in one.
StatusOr<NodePlan> PlanChange(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                              const v1::PlanRequest& request);

// Compares the active stack with the node, for the verifier. The result is never applied.
StatusOr<NodePlan> ObserveLiveStack(const Layout& layout, const probe::Gpus& gpus,
                                    const Records& records, bool hash_all);

}  // namespace gpuform::agent
