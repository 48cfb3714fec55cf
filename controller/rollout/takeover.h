// What a new change does about the rollouts that came before it, so that two never have one host.
#pragma once

#include "controller/fleet/fleet.h"
#include "controller/rollout/store.h"

namespace gpuform::controller {

// Gives up the plans of hosts that a live rollout has. An `apply` also yields to one that was
// paused on purpose.
Status DeclineHeld(Fleet& fleet, const rollout::Order& order, RolloutStore& store);

// Returns when no live rollout has a host that the fleet would change.
Status AwaitLiveRollouts(const Fleet& fleet, const rollout::Order& order, RolloutStore& store);

// Takes the fleet's hosts from the rollouts that have no controller, and with them the duty to
// return those that are drained. `rollout` is the fleet's draft. A rollback or a repair leaves an
// `apply` as it can be resumed. Call it inside RolloutStore::Atomically.
Status TakeOver(const Fleet& fleet, Rollout& rollout, RolloutStore& store);

}  // namespace gpuform::controller
