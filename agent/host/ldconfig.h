// The program that rebuilds the loader's cache.
#pragma once

#include "common/status.h"

namespace gpuform::agent {

Status RunLdconfig();

}  // namespace gpuform::agent
