// Reads a request as an Intent.
#pragma once

#include "agent/resources/intent.h"

namespace gpuform::agent {

// Refuses a malformed request, a playbook that is not the one which the node follows, and a
// rollback to a generation that the node does not have.
StatusOr<Intent> IntentOf(const v1::PlanRequest& request, const Records& records);

}  // namespace gpuform::agent
