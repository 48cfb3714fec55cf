// Finds out from the logs of apt, dpkg and dnf what made a drift.
#pragma once

#include <ctime>
#include <string>

#include "agent/host/layout.h"

namespace gpuform::agent {

// Describes what a package manager was doing at `time`, such as "apt install cuda-toolkit-12-9, by
// alice". Empty if all were idle, or if their logs no longer reach back that far.
std::string DescribePackageRunAt(const Layout& layout, std::time_t time);

}  // namespace gpuform::agent
