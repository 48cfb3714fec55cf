// Answers the Plan call: what a request would change, and whether it can be applied.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

// Writes nothing. A plan that the node would refuse is still shown, with the refusal and no token.
v1::Report PreviewPlan(const Layout& layout, const v1::PlanRequest& request);

}  // namespace gpuform::agent
