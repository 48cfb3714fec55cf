// Reads a request as an Intent.
#pragma once

#include "agent/resources/intent.h"

namespace gpuform::agent {

// Refuses a malformed request, a playbook that is not the one which the node follows, and a
// rollback to a generation that the node does not have.
StatusOr<Intent> IntentOf(const v1::PlanRequest& request, const Records& records);

// The request that a repair makes for `stack`: it keeps the node's waivers and drift policy.
v1::PlanRequest RepairRequest(const v1::Stack& stack, const Records& records);

}  // namespace gpuform::agent
