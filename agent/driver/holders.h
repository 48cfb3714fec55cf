// The processes that keep the driver's modules from being unloaded.
#pragma once

#include <vector>

#include "agent/inspect/processes.h"

namespace gpuform::agent {

// Those that have one of the driver's devices open or mapped. Unlike NVML's list of a GPU's
// processes, it includes monitors and daemons, and it needs no working driver.
std::vector<RunningProcess> FindDriverHolders();

// "process 12 (python3) of vllm.service".
std::string DescribeHolder(const RunningProcess& holder);

}  // namespace gpuform::agent
