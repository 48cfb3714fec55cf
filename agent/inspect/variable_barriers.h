// Programs that start another without the variables that they were given themselves.
#pragma once

#include "agent/inspect/launch.h"

namespace gpuform::agent {

bool IsContainerEngine(const std::string& name);

// Those of the launch's variables that are sure not to get through the command `words`. One that a
// script uses, or that is meant for that program itself, is not among them.
Settings VariablesCutOff(const Strings& words, const Launch& launch);

}  // namespace gpuform::agent
