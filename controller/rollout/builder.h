// Builds a rollout from a fleet's plans and the playbook's `rollout` section: works out what the
// change costs each host, and puts the hosts into replicas, pools and budgets. It asks no node.
#pragma once

#include "controller/fleet/fleet.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {

// What a rollout is built from, besides the plans.
struct RolloutSpec {
  // Each is for the hosts that it names, and together they name every host of the fleet. Only an
  // `apply`, which has just one, has canaries and waves.
  std::vector<rollout::Policy> policies;
  // All of the inventory's hosts. Those that a policy names count in its budgets, even if the
  // command leaves them out.
  std::vector<Host> hosts;
  // From --max-unavailable. It replaces every budget of the policies.
  std::optional<rollout::Share> max_unavailable;
  rollout::Order order;
};

// The fleet's hosts come first, in its order, and then the bystanders. The rollout is not stored.
Rollout BuildRollout(const Fleet& fleet, const RolloutSpec& spec);

// Declines the plans of hosts whose replica could not move as a whole: because one of its hosts is
// left out or has dropped out, or because it is larger than a budget.
void DeclineBrokenReplicas(Fleet& fleet, const RolloutSpec& spec);

// Gives `schedule` one budget for all its hosts, in place of those that it has. That budget alone
// then decides whether the last host that serves may be taken.
void ReplaceBudgets(Schedule& schedule, const rollout::Share& limit);

}  // namespace gpuform::controller
