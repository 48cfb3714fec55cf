// Protects the users of the GPUs that the playbook does not manage.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Refuses a change that could disturb a process on the GPUs that belongs to no managed unit, and
// one whose reload of systemd would take the GPUs away from containers.
Status CheckOtherGpuUsers(const NodePlan& plan, const probe::Gpus& gpus);

}  // namespace gpuform::agent
