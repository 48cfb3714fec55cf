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
  // The extra that the line belongs to, such as "curand". Empty if it has none.
  std::string extra;
};

// Parses a wheel's METADATA. Lines with neither == nor >= are left out.
std::vector<ToolkitPin> ReadToolkitPins(const std::string& metadata);

}  // namespace gpuform::controller
