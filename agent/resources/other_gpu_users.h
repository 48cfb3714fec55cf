// Protects the users of the GPUs that the playbook does not manage.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Refuses a change that could disturb a process on the GPUs that belongs to no managed unit, and
// one whose reload of systemd would take the GPUs away from containers. Where the kernel shows all
// GPUs as stopped, only the last look before the switch starts them to make sure.
Status CheckOtherGpuUsers(const NodePlan& plan, bool is_last_look = false);

}  // namespace gpuform::agent
