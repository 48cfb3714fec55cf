// What a host's hardware asks of a driver, and the hosts whose driver is not gpuform's to change.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// Refuses a container, a vGPU, and a driver that the GPU Operator runs. The id is driver.foreign.
Status CheckDriverIsHosts(const Layout& layout, const probe::Gpus& gpus);

// Refuses a driver that does not support one of the GPUs. The id is driver.unsupported. Pure.
Status CheckDriverSupportsGpus(const probe::Gpus& gpus, const std::string& version,
                               bool proprietary);

// The bus ids of the GPUs that a driver is to run: not those that are set aside for virtual
// machines, or that the present driver cannot open.
Strings GpusToDrive(const Layout& layout, const probe::Gpus& gpus);

}  // namespace gpuform::agent
