// Runs ldconfig, which rebuilds the loader's cache.
#pragma once

#include "common/status.h"

namespace gpuform::agent {

// After success, /etc/ld.so.cache matches the loader's configuration.
Status RunLdconfig();

}  // namespace gpuform::agent
