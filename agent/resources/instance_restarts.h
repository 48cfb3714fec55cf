// Restarts the instances of a template one at a time, so that the host goes on serving.
//
// Such an instance runs on through the switch, and the transaction restarts it afterwards. Its step
// records only which run it had: an undo restarts the instances that have another, and no more.
#pragma once

#include <vector>

#include "agent/resources/step.h"

namespace gpuform::agent {

// Whether `unit` is one of the plan's restarts, and waits for its turn.
bool RestartsInTurn(const NodePlan& plan, const std::string& unit);
// Those restarts, in the order of their turns.
std::vector<stored::Restart> RestartsInTheirTurns(const NodePlan& plan);

// Takes the instances' steps out of `journal`, and returns their records. It is for a caller
// that undoes them with RestoreInstances, since the steps' own undo cannot wait for a start.
std::vector<stored::StaleRun> TakeInstanceSteps(stored::Journal& journal);

// After the rest of an undo: restarts, one at a time, those of `runs` that have ended, and says of
// each whether it came back.
std::vector<v1::Finding> RestoreInstances(const NodePlan& plan,
                                          const std::vector<stored::StaleRun>& runs,
                                          const ProgressCallback& progress);

// Why instances with these entries cannot take turns, whatever else changes. `before` and `after`
// have the same units in the same order. Empty if they can.
std::string WhyEntriesForbidTurns(const std::vector<v1::Service>& before,
                                  const std::vector<v1::Service>& after);

}  // namespace gpuform::agent
