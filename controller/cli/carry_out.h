// From a fleet's plans to their outcome: the question, the rollout with its drains and budgets,
// and the history. Every command that switches hosts goes through here.
#pragma once

#include "controller/cli/play.h"
#include "controller/cli/rollout_view.h"

namespace gpuform::controller {

struct Errand {
  // "apply", "rollback" or "repair".
  std::string verb;
  // All of the inventory's hosts, since those that are down count in the budget.
  std::vector<Host> inventory;
  // For `apply`. The others obey the budgets that were last stored for each host's playbook.
  const Play* play = nullptr;
  // If set, it is called once the user has agreed, before anything changes.
  std::function<Status()> on_consent;
};

// Shows the plans and their order, asks, and carries them out. Afterwards the fleet has no
// connections. Declare the command's flags with Changes and TakesTurns.
StatusOr<Outcome> CarryOut(Fleet& fleet, const Errand& errand, const Options& options,
                           Console& console);

// Prints what CarryOut would show, and returns the exit status.
StatusOr<int> ShowPlan(Fleet& fleet, const Errand& errand, const Options& options,
                       Console& console);

// What --max-unavailable says, if it was given.
StatusOr<std::optional<rollout::Share>> BudgetFlag(const Options& options);

}  // namespace gpuform::controller
