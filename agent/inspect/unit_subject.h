// Describes a systemd service as a subject for the doctor. `members` are the service's processes.
#pragma once

#include "agent/inspect/processes.h"
#include "agent/inspect/unit_file.h"

namespace gpuform::agent {

// The user, variables and program of the service's next start, and what would prevent that start.
// `foreign_root` is as for FindUser.
facts::Subject SubjectAtNextStart(const UnitFile& file, bool foreign_root);

// Guesses whether the service uses GPUs, to decide whether to examine a unit that no one named.
bool UsesGpus(const UnitFile& file, const facts::Subject& subject,
              const std::vector<RunningProcess>& members);

// Adds systemd's state of the service, and what its processes have loaded. If its files did not
// reveal its program, the running program is used instead.
void AddRunningState(const facts::Job& job, const std::vector<RunningProcess>& members,
                     facts::Subject& subject);

}  // namespace gpuform::agent
