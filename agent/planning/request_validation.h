// The agent's own check of a request. A controller checks the playbook too, but much of this text
// becomes paths and source code, and any gRPC client can send it.
#pragma once

#include "common/status.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

// Fails with stack.invalid, and names the first bad value.
Status CheckRequest(const v1::PlanRequest& request);

}  // namespace gpuform::agent
