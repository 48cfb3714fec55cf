// The versions that the `cuda-toolkit` package of a release asks of its components' wheels.
#pragma once

#include <string>
#include <vector>

#include "common/version.h"

namespace gpuform::controller {

// One Requires-Dist line.
struct ToolkitPin {
  std::string project;
  Version version;
  std::string extra;
};

std::vector<ToolkitPin> ReadToolkitPins(const std::string& metadata);

}  // namespace gpuform::controller
