// The program that rebuilds the loader's cache.
#pragma once

#include "common/status.h"

namespace gpuform {

Status RunLdconfig();

}  // namespace gpuform
