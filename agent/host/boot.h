// The running kernel, and the boot that started it.
#pragma once

#include <chrono>
#include <string>

#include "agent/host/layout.h"
#include "common/status.h"

namespace gpuform::agent {

// Different for each boot.
std::string BootId(const Layout& layout);
// How long ago the boot began. Setting the clock does not change it.
std::chrono::seconds Uptime();
// The running kernel's release, such as 6.1.0-50-amd64.
std::string KernelRelease(const Layout& layout);

// Writes one of the kernel's files in /proc or /sys.
Status WriteKernelSetting(const std::string& path, const std::string& value);

}  // namespace gpuform::agent
