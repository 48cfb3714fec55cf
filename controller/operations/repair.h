// `gpuform repair`: the order of its steps, and where the user is asked. RepairSession takes them.
#pragma once

#include "controller/operations/roll_out.h"

namespace gpuform::controller {

// Diagnoses the selected hosts and plans their repair. Changes nothing.
StatusOr<std::vector<HostReport>> PlanRepair(const Options& options, UserInterface& user);

// Diagnoses the selected hosts, repairs their state, their agents and their stacks with the user's
// consent, and diagnoses the changed ones again. A host whose daemon is down is reached over SSH.
StatusOr<ChangeResult> RepairHosts(const Options& options, UserInterface& user);

}  // namespace gpuform::controller
