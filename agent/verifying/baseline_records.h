// Writes baselines: the records of how the parts of a stack that gpuform did not make were when
// they were verified. agent/resources/baselines.h compares the node with them.
#pragma once

#include "agent/verifying/verifier.h"

namespace gpuform::agent {

// Writes the baselines that come into force if the plan's change commits. The apply of a playbook
// records what is there now, and any other change keeps the old ones. The caller holds the node's
// lock.
Status PrepareBaselines(const NodePlan& plan, const ProgressCallback& progress);

// Calls `run_packages`, and returns its result. What the packages change in toolkits, environments
// and units goes into the baselines at once, since no undo takes it back. What differed from a
// baseline before still differs afterwards.
Status RunPackagesAndUpdateBaselines(const Layout& layout, const probe::Gpus& gpus,
                                     const std::function<Status()>& run_packages);

// After a verification: saves the files' stamps and, if no check has failed, records the parts that
// have no baseline. It needs no lock on the node, and gives up if a change has begun.
Status SaveBaselines(const NodePlan& plan, const Verdict& verdict);

// Deletes the baselines of earlier changes and of failed ones. The caller holds the node's lock.
void DeleteUnusedBaselines(const Layout& layout);

}  // namespace gpuform::agent
