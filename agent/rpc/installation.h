// Checks that the running daemon would start again after a reboot. It goes on running when its
// program, its certificates or its unit are deleted, so nothing else would show that.
#pragma once

#include <string>

#include "common/status.h"

namespace gpuform::agent {

// The error says what is missing. The unit counts only if systemd started this process.
Status CheckInstallation(const std::string& tls_folder);

}  // namespace gpuform::agent
