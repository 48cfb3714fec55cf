// Repeats in the loader's model each dlopen that has failed in a trial. The real loader names only
// the first fault, and the model then finds them all and can explain them.
#pragma once

#include "agent/diagnose/subject_faults.h"

namespace gpuform::agent {

// Returns the failed loads that matter: those that made a step fail, and those after which a
// package went on without any of its GPU code. `started` is the process before any import.
std::vector<LoadAttempt> ReplayFailedLoads(SubjectContext& context, const ProcessImage& started);

// Adds to the findings from `mark` on the steps that they account for, and the requirements that
// would have prevented them.
void AddWhatWasSeen(SubjectContext& context, const std::vector<LoadAttempt>& attempts, int mark);

}  // namespace gpuform::agent
