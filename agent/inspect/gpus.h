// The node's NVIDIA GPUs and driver.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

struct GpuQuery {
  // Without persistence mode the driver stops a GPU that nothing has open, and NVML then takes
  // seconds to start each one. Unless this is set, NVML is asked only where it starts none, or
  // where the kernel cannot tell which GPUs there are.
  bool may_start = false;
  uint32_t deadline_seconds = 60;
};

// Queries NVML in the sandbox, and reads the kernel's log. If NVML fails or is not asked, the GPUs
// come from /proc and sysfs, which tell nothing of their health or their use; the result says so.
probe::Gpus FindGpus(const Layout& layout, const GpuQuery& query = {});

// The same, with the host's settings.
probe::Gpus FindGpusAndSettings(const Layout& layout, const GpuQuery& query);

// The version of the loaded kernel module, or "".
std::string LoadedDriver(const Layout& layout);

// Whether the facts are NVML's.
inline bool IsFromNvml(const probe::Gpus& found) {
  return !found.nvml_not_asked() && found.nvml_error().empty();
}

// The compute capability of the GPU with a PCI device id such as "0x2bb5". 0 if it is not known.
uint32_t CapabilityOfDevice(const std::string& device_id);

// "8 x NVIDIA H100 (9.0), by NVML".
std::string DescribeGpus(const probe::Gpus& found);

}  // namespace gpuform::agent
