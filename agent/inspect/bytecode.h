// Python trusts a .pyc file whose header fits its source. If the rest is cut short, the import
// fails, and Python never writes the file again.
#pragma once

#include "common/text.h"

namespace gpuform::agent {

// Those of `paths`, relative to the environment `root`, that its own interpreter would use and
// cannot load. It is asked in the sandbox, and runs none of them.
Strings FindBrokenBytecode(const std::string& root, const Strings& paths);

}  // namespace gpuform::agent
