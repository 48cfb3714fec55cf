// Has systemd read the units and drop-ins that a change writes or removes.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Whether the change writes or removes a unit or a drop-in. The path steps must be known.
bool ReloadsSystemd(const NodePlan& plan);

}  // namespace gpuform::agent
