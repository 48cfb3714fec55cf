// Tells the user what has come of a rollout that is no longer running, and what they can do next.
#pragma once

#include "controller/rollout/rollout.h"

namespace gpuform::controller {

// A report for each host that the command named. A host whose turn did not end well, or did not
// come, has a finding that says why.
std::vector<HostReport> FinalReportsOf(const Rollout& rollout);

// The commands that the user can run now. Each row has a command, and then what it does. Empty for
// a rollout that is `live`, or has nothing left to do.
std::vector<Strings> NextCommandsFor(const Rollout& rollout, bool live);

}  // namespace gpuform::controller
