// Whether the driver's kernel modules are of the kind that the GPUs need. Pure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// Says that the proprietary modules are loaded, if a GPU works only with the open ones; else unset.
// The wrong modules hide such a GPU from NVML, so a caller that knows of GPUs in another way passes
// their compute capabilities as `other_capabilities`.
std::optional<std::string> FindKernelModuleFault(
    const probe::Gpus& gpus, const std::vector<uint32_t>& other_capabilities = {});

}  // namespace gpuform::agent
