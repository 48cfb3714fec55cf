// What a new change does about earlier rollouts that are still open, so that no host ever belongs
// to two. An earlier rollout that is running keeps its hosts; one with no controller gives them up.
#pragma once

#include "controller/fleet/fleet.h"
#include "controller/rollout/store.h"

namespace gpuform::controller {

// Declines the plans of hosts that a live rollout has. An `apply` also yields to a rollout that was
// paused on purpose.
Status DeclineHeldHosts(Fleet& fleet, const rollout::Order& order, RolloutStore& store);

// The open rollouts that have a host which the fleet would change.
StatusOr<std::vector<uint32_t>> RolloutsWithSameHosts(const Fleet& fleet,
                                                      const rollout::Order& order,
                                                      RolloutStore& store);

// Takes the fleet's hosts from the rollouts that have no controller, and with them the duty to
// return those that are drained. `rollout` must have been built from `fleet`. A rollback or a
// repair leaves an earlier `apply` so that it can be resumed. Call it inside
// RolloutStore::Atomically.
Status ClaimFromEarlierRollouts(const Fleet& fleet, Rollout& rollout, RolloutStore& store);

}  // namespace gpuform::controller
