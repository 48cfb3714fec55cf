// Tells the jobs on a GPU from what is always there, and decides whether a test may run on it.
#pragma once

#include <functional>
#include <string>

#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// Gives a process's name as /proc/PID/comm has it, or "".
using CommandOfProcess = std::function<std::string(uint32_t pid)>;

// Sets `jobs`, `idle` and `why_not_idle` from what NVML has said of the GPU. What it has not said
// never makes a GPU idle.
void FindJobs(const CommandOfProcess& command_of, probe::Gpus::Gpu& gpu);

// Whether the driver asks for the GPU to be reset, or for more than that.
bool AwaitsRecovery(const v1::GpuHealth& health);

}  // namespace gpuform::agent
