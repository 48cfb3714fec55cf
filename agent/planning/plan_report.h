// Renders a plan as the report that goes over the wire. Nothing is decided from the result.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// The stack's toolkits and bridges, and the findings that planning made. For a plan that only
// observes, it adds what the node really has: see agent/planning/installed_versions.h.
v1::Report RenderStack(const NodePlan& plan);

// The same, with all that the change would do and all that it needs from the controller.
v1::Report RenderPlan(const NodePlan& plan);

}  // namespace gpuform::agent
