// Finds the variables that are lost when a command goes through sudo, su or a container engine.
#pragma once

#include "agent/inspect/launch.h"

namespace gpuform::agent {

// Whether `name` is docker, podman or nerdctl.
bool IsContainerEngine(const std::string& name);

// Returns the launch's variables that certainly do not get through the command `words`, each with
// that command's name as its value. Variables that a script uses, or that configure the command
// itself, are left out.
Settings DroppedVariables(const Strings& words, const Launch& launch);

}  // namespace gpuform::agent
