// Brings up the services of a change whose switch has been verified, and checks that they serve.
#pragma once

#include "agent/verifying/verifier.h"

namespace gpuform::agent {

// Starts the units that the switch has stopped, and then restarts the instances that take turns,
// each only once all before it have passed their checks. It stops at the first failure that forbids
// the change. `live` observes the new stack, and `earlier` is the node's evidence.
Verdict BringUpServices(const NodePlan& plan, const NodePlan& live,
                        const std::vector<stored::Evidence>& earlier,
                        const ProgressCallback& progress);

}  // namespace gpuform::agent
