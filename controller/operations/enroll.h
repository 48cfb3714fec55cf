// `gpuform enroll` and `gpuform unenroll`, on many hosts at once. Enroller does each host.
#pragma once

#include "controller/enroll/agent_plan.h"
#include "controller/operations/options.h"
#include "controller/operations/user_interface.h"

namespace gpuform::controller {

// Plans `goal` on the selected hosts, asks the user, and applies the plans. Each report is about
// the host's agent, and says nothing of its stack.
StatusOr<std::vector<HostReport>> ChangeAgents(AgentGoal goal, const Options& options,
                                               UserInterface& user);

}  // namespace gpuform::controller
