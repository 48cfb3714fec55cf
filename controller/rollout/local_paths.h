// A rollout stores the paths of its drain programs and SSH keys as the machine that began it had
// them. This finds their counterparts on the machine that takes the rollout over.
#pragma once

#include "controller/rollout/rollout.h"

namespace gpuform::controller {

// Rewrites the members' addresses, once the schedule has the goal with which it will run.
//
// `inventory` is this machine's, and may be empty; `folder` is where it lies. For a host that it
// lists at the same address, its SSH login and its commands for the same programs replace stored
// ones that do not exist here. If the stored ones are not `actor`'s, they replace them in any case,
// since an argument may name a file of the other user's. A program that is still missing is looked
// for on PATH by its name, and a missing key is left to ssh's configuration.
//
// Fails with drain.missing if a command that the rollout may need cannot be found.
Status AdaptPathsToThisMachine(Rollout& rollout, const std::vector<Host>& inventory,
                               const std::string& folder, const std::string& actor);

}  // namespace gpuform::controller
