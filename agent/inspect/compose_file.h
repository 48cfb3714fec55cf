// Reads the containers that `docker compose up` would start from its files.
#pragma once

#include "agent/inspect/container_command.h"

namespace gpuform::agent {

struct ComposeProject {
  // Each has its container_name, or else the name PROJECT-SERVICE-N that Compose gives it.
  std::vector<facts::Container> containers;
  // The files that were read.
  Strings files;
};

// `variables` and `folder` are those of the command's process. It fails for a file that cannot be
// read, and for one that takes services from another by `include` or `extends`.
StatusOr<ComposeProject> ReadComposeProject(const ContainerCommand::Compose& command,
                                            const Settings& variables, const std::string& folder);

}  // namespace gpuform::agent
