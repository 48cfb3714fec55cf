#include "agent/inspect/gpu_jobs.h"

#include "agent/inspect/nvml_abi.h"
#include "common/format.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

// A desktop stays below this much of a GPU's memory, and a renderer or a simulator does not.
constexpr uint64_t kDesktopBytes = uint64_t{1} << 30;
// Memory that no listed process accounts for. An idle GPU has a few MiB of it, and the smallest
// CUDA context takes more than this.
constexpr uint64_t kUnlistedBytes = uint64_t{128} << 20;

// These have a CUDA context only to serve others. The kernel cuts a name at 15 bytes.
bool IsResidentServer(const std::string& command) {
  return command == "nvidia-cuda-mps" || command == "gnome-remote-de";
}

bool IsDisplayServer(const std::string& command) {
  return command == "Xorg" || command == "X" || command == "Xwayland";
}

bool IsJob(const probe::Gpus::Process& process, const std::string& command) {
  if (IsResidentServer(command) || IsDisplayServer(command)) return false;
  return !process.only_draws() || process.bytes() >= kDesktopBytes;
}

std::string WhyNotIdle(const probe::Gpus::Gpu& gpu) {
  if (!gpu.jobs().empty()) return Format("process {} uses it", gpu.jobs(0));
  if (gpu.health().mig_mode()) return "it is in MIG mode";
  if (AwaitsRecovery(gpu.health())) return "it awaits its recovery";
  if (!gpu.lists_processes() || !gpu.has_used_bytes()) return "it is not known to be idle";
  if (gpu.compute_mode() == nvml::kComputeModeProhibited) return "its compute mode forbids CUDA";
  uint64_t listed_bytes = 0;
  for (const probe::Gpus::Process& process : gpu.processes()) {
    if (gpu.compute_mode() == nvml::kComputeModeExclusiveProcess && !process.only_draws())
      return Format("its compute mode allows one process, and process {} has it", process.pid());
    listed_bytes += process.bytes();
  }
  // A container does not see other containers' processes, but it sees their memory.
  const uint64_t allowed = gpu.processes().empty() ? kUnlistedBytes : kDesktopBytes;
  if (gpu.used_bytes() >= listed_bytes + allowed)
    return Format("{} of its memory is in use", HumanBytes(gpu.used_bytes()));
  return "";
}

}  // namespace

void FindJobs(const CommandOfProcess& command_of, probe::Gpus::Gpu& gpu) {
  for (const probe::Gpus::Process& process : gpu.processes()) {
    if (IsJob(process, command_of(process.pid()))) gpu.add_jobs(process.pid());
  }
  gpu.set_why_not_idle(WhyNotIdle(gpu));
  gpu.set_idle(gpu.why_not_idle().empty());
}

bool AwaitsRecovery(const v1::GpuHealth& health) {
  return health.recovery() != v1::GpuHealth::RECOVERY_UNSPECIFIED &&
         health.recovery() != v1::GpuHealth::NONE;
}

}  // namespace gpuform::agent
