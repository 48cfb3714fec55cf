// Turns a fleet's plans into a rollout.
#pragma once

#include "controller/fleet/fleet.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {

struct Terms {
  // Each is for the hosts that it names, and together they name every host of the fleet. Only an
  // `apply`, which has just one, has canaries and waves.
  std::vector<rollout::Policy> policies;
  // The inventory's. Those that a policy names count in its budgets.
  std::vector<Host> hosts;
  // In place of every budget of the policies.
  std::optional<rollout::Share> max_unavailable;
  rollout::Order order;
};

// The fleet's hosts come first, in its order.
Rollout DraftRollout(const Fleet& fleet, const Terms& terms);

// Gives up the plans of hosts whose replica could not move as a whole.
void DeclineBrokenReplicas(Fleet& fleet, const Terms& terms);

// Gives `schedule` one budget for all its hosts, in place of those that it has. That budget alone
// then decides whether the last host that serves may be taken.
void ReplaceBudgets(Schedule& schedule, const rollout::Share& most);

}  // namespace gpuform::controller
