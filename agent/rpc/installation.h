// Whether the running daemon would be there after a reboot.
#pragma once

#include <string>

#include "common/status.h"

namespace gpuform::agent {

Status CheckInstallation(const std::string& tls_folder);

}  // namespace gpuform::agent
