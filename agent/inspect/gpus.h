// The node's NVIDIA GPUs and driver.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform {

// Asks NVML, in the sandbox. If that fails, reads /proc and sysfs, which know less.
probe::Gpus FindGpus(const Layout& layout);

}  // namespace gpuform
