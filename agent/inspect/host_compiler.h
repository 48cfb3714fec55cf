// The C++ compiler that nvcc would use.
#pragma once

#include "agent/inspect/settings.h"

namespace gpuform::agent {

// Adds to `toolkit` the compiler that `environment` selects, the other versions of g++ on the PATH,
// and the newest gcc that the toolkit accepts. Its path and include folder must be set already.
void ReadHostCompiler(const Settings& environment, facts::Toolkit& toolkit);

}  // namespace gpuform::agent
