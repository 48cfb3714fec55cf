// Works out the containers of a unit's next start, from its command and from what its engine has.
#pragma once

#include "agent/inspect/container_command.h"
#include "agent/inspect/unit_file.h"

namespace gpuform::agent {

// Parses the subject's engine_command. For Compose too the result has its containers, and the
// compose files are added to `files`. It fails with a reason for people.
StatusOr<ContainerCommand> ReadEngineCommand(const facts::Subject& subject, Strings& files);

// Adds the command's containers to the subject, each with its image and its way to the GPUs. Docker
// is asked only if `docker_runs`, since a request could start its daemon.
void AddAskedContainers(const ContainerCommand& command, const UnitFile& file, bool docker_runs,
                        facts::Subject& subject);

}  // namespace gpuform::agent
