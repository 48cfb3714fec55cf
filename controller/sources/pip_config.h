// The Python package indexes that the user has configured, found as pip and uv find them.
#pragma once

#include <string>
#include <vector>

#include "controller/sources/download.h"

namespace gpuform::controller {

// Returns at least one index, the main one first. A `mirror` replaces them all, but still gets
// pip's proxy and certificate authority. With nothing configured, the installed pip is asked for
// its default.
StatusOr<std::vector<Address>> ConfiguredIndexes(const std::string& mirror);

}  // namespace gpuform::controller
