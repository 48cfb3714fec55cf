// Gets all that a driver's change and its undo will need, while the host still serves.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Saves the old driver, downloads the new one and rehearses its install, all into blobs. It does
// only what an earlier call for the same change has not done.
Status StageDriver(NodePlan& plan, const ProgressCallback& progress);

// Forgets that earlier call, once its change has been made.
void ForgetStagedDriver(const Layout& layout);

}  // namespace gpuform::agent
