// The node's NVIDIA GPUs and driver.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// Queries NVML in the sandbox. If that fails it falls back on /proc and sysfs, which give less
// detail, and the result records NVML's error.
probe::Gpus FindGpus(const Layout& layout, uint32_t deadline_seconds = 60);

// The compute capability of the GPU with a PCI device id such as "0x2bb5". 0 if it is not known.
uint32_t CapabilityOfDevice(const std::string& device_id);

// "8 x NVIDIA H100 (9.0), by NVML".
std::string DescribeGpus(const probe::Gpus& found);

}  // namespace gpuform::agent
