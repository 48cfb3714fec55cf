// The node's NVIDIA GPUs and driver.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform {

// Asks NVML, in the sandbox. If that fails, reads /proc and sysfs, which know less.
probe::Gpus FindGpus(const Layout& layout);

// "8 x NVIDIA H100 (9.0), by NVML".
std::string DescribeGpus(const probe::Gpus& found);

}  // namespace gpuform
