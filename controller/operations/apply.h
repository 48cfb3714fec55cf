// The operations that plan a change on each host and then make it: `gpuform plan`, `apply`,
// `rollback` and `gc`.
#pragma once

#include "controller/operations/roll_out.h"

namespace gpuform::controller {

// Asks each of the playbook's hosts what an apply would change. Changes nothing, not even the lock.
StatusOr<RolloutPreview> PlanPlaybook(const Options& options, UserInterface& user);

// Plans in the same way, asks the user, writes the lock, and rolls the change out.
StatusOr<ChangeResult> ApplyPlaybook(const Options& options, UserInterface& user);

// Returns the selected hosts to their previous generation, or to the one of --to.
StatusOr<ChangeResult> RollBackHosts(const Options& options, UserInterface& user);

// Deletes old generations. That disturbs no service, so it needs no rollout.
StatusOr<std::vector<HostReport>> CollectGarbage(const Options& options, UserInterface& user);

}  // namespace gpuform::controller
