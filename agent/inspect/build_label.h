// Tells which build of a package is installed, where its metadata does not. Some projects make a
// wheel for another CUDA by renaming it, so only the file's name has the +cu130.
#pragma once

#include "agent/inspect/python_environment.h"

namespace gpuform::agent {

// Adds the label of the wheel that `package` came from to its version, if that lacks it. `url` is
// from its direct_url.json, or empty.
void AddBuildLabel(const std::string& url, Distribution& package);

}  // namespace gpuform::agent
