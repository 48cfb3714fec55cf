// A service as a subject for the doctor. `members` are its processes.
#pragma once

#include "agent/inspect/processes.h"
#include "agent/inspect/unit_file.h"

namespace gpuform::agent {

// Its user, variables and program at its next start, and what would keep it from starting.
facts::Subject AsItWouldStart(const UnitFile& file, bool foreign_root);

// A guess, for a unit that no one has named.
bool UsesGpus(const UnitFile& file, const facts::Subject& subject,
              const std::vector<RunningProcess>& members);

// Adds what systemd says of it and what it has loaded. Where its files do not tell its program,
// the one that runs stands in.
void AddRunningState(const facts::Job& job, const std::vector<RunningProcess>& members,
                     facts::Subject& subject);

}  // namespace gpuform::agent
