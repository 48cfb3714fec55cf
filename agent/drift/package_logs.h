// What the package managers were doing at a given time, by their own logs.
#pragma once

#include <ctime>
#include <string>

#include "agent/host/layout.h"

namespace gpuform::agent {

// Such as "apt install cuda-toolkit-12-9, by alice". Empty if apt, dpkg and dnf were all idle.
std::string PackageWorkAt(const Layout& layout, std::time_t time);

}  // namespace gpuform::agent
