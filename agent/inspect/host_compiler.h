// The C++ compiler that nvcc would use.
#pragma once

#include "agent/inspect/settings.h"

namespace gpuform::agent {

// Adds to `toolkit` the one that `environment` picks, the others at hand, and the newest gcc that
// the toolkit accepts. Its folders must be known.
void ReadHostCompiler(const Settings& environment, facts::Toolkit& toolkit);

}  // namespace gpuform::agent
