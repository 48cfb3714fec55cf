// Finds damaged .pyc files. Python trusts one whose header matches its source, so if the rest is
// truncated the import fails, and Python never rewrites the file.
#pragma once

#include "common/text.h"

namespace gpuform::agent {

// Returns those of `paths`, relative to the environment `root`, that its interpreter would use and
// cannot load. The interpreter unmarshals them in the sandbox, and executes none.
Strings FindBrokenBytecode(const std::string& root, const Strings& paths);

}  // namespace gpuform::agent
