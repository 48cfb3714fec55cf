// The refusal of a file or a database that a later release has written.
#pragma once

#include "common/status.h"

namespace gpuform {

inline Error NewerThanAgent(const std::string& path, uint64_t format, uint64_t known) {
  return Refused("{} has format {}, and this agent knows only up to {}", path, format, known)
      .Id(FindingId::kStateNewer)
      .Fix("Upgrade gpuform-agent on this node. The file was not touched.");
}

inline Error NewerThanController(const std::string& name, uint64_t format, uint64_t known) {
  return Refused("{} has format {}, and this gpuform knows only up to {}", name, format, known)
      .Id(FindingId::kStateNewer)
      .Fix("Upgrade gpuform. Nothing was touched.");
}

}  // namespace gpuform
