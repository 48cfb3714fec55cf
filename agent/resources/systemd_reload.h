// Has systemd read the units and drop-ins that a change writes or removes.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Whether the change writes or removes a unit or a drop-in. The path steps must be known.
bool ReloadsSystemd(const NodePlan& plan);

// Refuses if the plan reloads systemd, and that would take the GPUs from a container which the plan
// does not restart. The restarts must be known.
Status CheckPlannedReload(const NodePlan& plan);

}  // namespace gpuform::agent
