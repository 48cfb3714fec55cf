// What a rollout that is no longer running has come to.
#pragma once

#include "controller/rollout/rollout.h"

namespace gpuform::controller {

// A report for each host that the command named.
std::vector<HostReport> ResultsOf(const Rollout& rollout);

// The commands among which the user can choose now, each with what it does.
std::vector<Strings> ChoicesFor(const Rollout& rollout, bool live);

}  // namespace gpuform::controller
