// A rehearsal lets the doctor and the probes see the result of a change before it is made.
#pragma once

#include <functional>

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Calls `inspect` in a private mount namespace in which the plan's steps have been taken and
// ldconfig has run, on overlays in memory. It and the programs that it starts see the node as it
// will be; nothing else does, and nothing on disk changes.
//
// Fails, without calling `inspect`, where that cannot be set up, as in most containers.
Status Rehearse(const NodePlan& plan, const std::function<void()>& inspect);

}  // namespace gpuform::agent
