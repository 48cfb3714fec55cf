// The units that a change restarts. Stopping them is a step, whose undo starts again those that
// ran. They are started on the new stack only once that has been verified.
#pragma once

#include <vector>

#include "agent/resources/step.h"

namespace gpuform::agent {

// The running units that systemd stops together with `unit`, each paired with the unit whose stop
// causes its own.
std::vector<std::pair<std::string, std::string>> RunningDependentsOf(const std::string& unit);

StepKind RestartStepKind();
// Adds one step for all of the plan's restarts, except the instances that restart in turn.
Status AddRestartStep(NodePlan& plan);

// The units that the step in `journal` stops.
std::vector<stored::Restart> RestartsOf(const stored::Journal& journal);

// Starts all of the units, and then waits for each. Returns a failed check for the first that does
// not come up, or nothing if all do.
std::vector<v1::Check> StartServices(const std::vector<stored::Restart>& restarts,
                                     const ProgressCallback& progress);

// After an undo: waits for the units that it has started again, and says of each whether it came
// back.
std::vector<v1::Finding> AwaitResumedServices(const std::vector<stored::Restart>& restarts,
                                              const ProgressCallback& progress);

}  // namespace gpuform::agent
