// Writes the baselines that agent/resources/baselines.h compares the node with.
#pragma once

#include "agent/verifying/verifier.h"

namespace gpuform::agent {

// Writes those that will hold if the plan's change commits. The apply of a playbook records what
// is there now, and any other change keeps the old ones. The caller holds the node's lock.
Status PrepareBaselines(const NodePlan& plan, const Progress& progress);

// Calls `run_packages`, and takes what that does to toolkits, environments and units into their
// baselines at once, since no undo takes it back. What differed before still differs afterwards.
Status WithBaselinesFollowing(const Layout& layout, const probe::Gpus& gpus,
                              const std::function<Status()>& run_packages);

// After a verification: saves the stamps and, if no check has failed, records the parts that have
// no baseline. It needs no lock on the node, and gives up if a change has begun.
Status SaveBaselines(const NodePlan& plan, const Verdict& verdict);

// Deletes those of earlier changes and of failed ones. The caller holds the node's lock.
void DeleteUnusedBaselines(const Layout& layout);

}  // namespace gpuform::agent
