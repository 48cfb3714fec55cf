// The limit on open files, of which each connection to a host takes one.
#pragma once

#include "common/status.h"

namespace gpuform::controller {

// Raises it as far as it goes. Refused if that is too low for so many hosts.
Status RaiseOpenFileLimit(size_t hosts);

}  // namespace gpuform::controller
