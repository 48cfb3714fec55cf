// The node's NVIDIA GPUs and driver.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// Asks NVML, in the sandbox. If that fails, reads /proc and sysfs, which know less.
probe::Gpus FindGpus(const Layout& layout, uint32_t deadline_seconds = 60);

// From a PCI device id such as "0x2bb5". 0 if it is not known.
uint32_t CapabilityOfDevice(const std::string& device_id);

// "8 x NVIDIA H100 (9.0), by NVML".
std::string DescribeGpus(const probe::Gpus& found);

}  // namespace gpuform::agent
