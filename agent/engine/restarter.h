// The services' part of a transaction, all of it from the journal.
#pragma once

#include "agent/engine/verifier.h"

namespace gpuform::agent {

Status StopServices(const stored::Journal& journal, const Progress& progress);

// Starts them all, then waits for each. Returns a failed check for the first that does not come up.
std::vector<v1::Check> StartServices(const stored::Journal& journal, const Progress& progress);

// After an undo. Starts those that ran before, and does not wait.
Status ResumeServices(const stored::Journal& journal);
// Waits for those, and says for each whether it came back.
std::vector<v1::Finding> AwaitResumedServices(const stored::Journal& journal,
                                              const Progress& progress);

}  // namespace gpuform::agent
