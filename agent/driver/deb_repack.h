// Makes a .deb from an installed package, for when no repository has its version any more.
#pragma once

#include <string>

#include "common/status.h"

namespace gpuform::agent {

// Writes the package, with its files as they are now, to `path`. `scratch` is a folder for parts.
Status RepackDeb(const std::string& name, const std::string& path, const std::string& scratch);

}  // namespace gpuform::agent
