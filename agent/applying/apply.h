// Takes a request that changes the node from the call to the transaction, and logs how it ended.
#pragma once

#include "agent/resources/node_plan.h"
#include "agent/state/change_log.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// An apply, a repair, a rollback or a gc. It takes the node's lock, plans again, and refuses unless
// that is the plan whose token the request has.
v1::Report ApplyRequest(const Layout& layout, const v1::ApplyRequest& request,
                        const Caller& caller);

// Builds the request's trees ahead of its turn in a rollout, and changes nothing live.
v1::Report StageRequest(const Layout& layout, const v1::ApplyRequest& request,
                        const Caller& caller);

// Carries out `plan`, which was made for `request` under the node's lock that the caller still
// holds. `records` become the new ones.
StatusOr<v1::Report> ApplyPlan(Records& records, NodePlan plan, const v1::ApplyRequest& request,
                               const Caller& caller);

}  // namespace gpuform::agent
