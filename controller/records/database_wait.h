// How long a process that is already at work waits for a shared database that is out of reach.
#pragma once

#include <algorithm>
#include <chrono>

#include "common/text.h"

namespace gpuform::controller {

// $GPUFORM_DATABASE_WAIT, in seconds. The default lets a database restart or fail over.
inline std::chrono::seconds DatabaseWait() {
  const uint64_t seconds = ParseNumber(Environment("GPUFORM_DATABASE_WAIT")).value_or(60);
  return std::chrono::seconds(std::min<uint64_t>(seconds, INT32_MAX));
}

}  // namespace gpuform::controller
