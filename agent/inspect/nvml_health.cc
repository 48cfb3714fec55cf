// Asks NVML how one GPU stands: its fabric, its memory's errors, its links and its modes.
#include <thread>

#include "agent/inspect/nvml_library.h"

namespace gpuform::agent {
namespace {

// By nvmlDeviceGpuRecoveryAction_t.
v1::GpuHealth::Recovery RecoveryOfAction(uint32_t action) {
  using Health = v1::GpuHealth;
  constexpr std::array kActions = {Health::NONE,  Health::RESET, Health::REBOOT, Health::DRAIN,
                                   Health::DRAIN, Health::OTHER, Health::RESET,  Health::REBOOT};
  return action < kActions.size() ? kActions.at(action) : Health::OTHER;
}

void ReadRecoveryAction(NvmlLibrary& library, nvml::Device device, probe::Gpus::Gpu& gpu) {
  constexpr char kFunction[] = "nvmlDeviceGetFieldValues";
  nvml::FieldValue field = {.field = nvml::kRecoveryActionField};
  const int code = library.Call(kFunction, device, 1, &field);
  const int status = code == nvml::kSuccess ? field.status : code;
  // An older driver does not know the field.
  if (status != nvml::kInvalidArgument && library.Note(gpu, kFunction, status))
    gpu.mutable_health()->set_recovery(RecoveryOfAction(field.value));
}

void ReadFabric(NvmlLibrary& library, nvml::Device device, probe::Gpus::Gpu& gpu) {
  // Before Hopper, GPUs do not register with the fabric.
  if (gpu.capability() < 90) return;
  constexpr char kFunction[] = "nvmlDeviceGetGpuFabricInfoV";
  nvml::FabricInfoV2 record;
  int code = library.Call(kFunction, device, &record);
  if (code == nvml::kFunctionNotFound)
    code = library.Call("nvmlDeviceGetGpuFabricInfo", device, &record.info);
  if (!library.Note(gpu, kFunction, code)) return;
  v1::GpuHealth& health = *gpu.mutable_health();
  // The status means something only in the last state.
  if (record.info.state == 1) health.set_fabric(v1::GpuHealth::NOT_STARTED);
  if (record.info.state == 2) health.set_fabric(v1::GpuHealth::IN_PROGRESS);
  // A GPU that is behind no NVSwitch can complete its search, and find no fabric.
  if (record.info.state != 3 || record.info.status == nvml::kNotSupported) return;
  health.set_fabric(record.info.status == nvml::kSuccess ? v1::GpuHealth::READY
                                                         : v1::GpuHealth::FAILED);
  gpu.set_fabric_status(record.info.status);
}

bool IsJoiningFabric(const v1::GpuHealth& health) {
  return !health.mig_mode() && (health.fabric() == v1::GpuHealth::NOT_STARTED ||
                                health.fabric() == v1::GpuHealth::IN_PROGRESS);
}

void ReadMemoryErrors(NvmlLibrary& library, nvml::Device device, probe::Gpus::Gpu& gpu) {
  v1::GpuHealth& health = *gpu.mutable_health();
  constexpr int kUncorrected = 1;
  constexpr int kSinceLoad = 0;
  uint64_t errors = 0;
  if (library.Ask(gpu, "nvmlDeviceGetTotalEccErrors", device, kUncorrected, kSinceLoad, &errors))
    health.set_uncorrected_errors(errors);
  unsigned corrected = 0;
  unsigned uncorrected = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  if (!library.Ask(gpu, "nvmlDeviceGetRemappedRows", device, &corrected, &uncorrected, &pending,
                   &failed))
    return;
  health.set_remapped_rows(corrected + uncorrected);
  health.set_remap_pending(pending != 0);
  health.set_remap_failed(failed != 0);
}

void ReadNvLinks(NvmlLibrary& library, nvml::Device device, probe::Gpus::Gpu& gpu) {
  constexpr char kFunction[] = "nvmlDeviceGetNvLinkState";
  std::optional<uint32_t> up;
  for (unsigned link = 0; link < nvml::kMaxNvLinks; ++link) {
    int is_active = 0;
    const int code = library.Call(kFunction, device, link, &is_active);
    // The GPU has no link of that number.
    if (code == nvml::kInvalidArgument || code == nvml::kNotSupported) continue;
    if (!library.Note(gpu, kFunction, code)) return;
    up = up.value_or(0) + (is_active != 0 ? 1 : 0);
  }
  if (up) gpu.mutable_health()->set_nvlinks(*up);
}

void ReadPeers(NvmlLibrary& library, nvml::Device device, const std::vector<nvml::Device>& all,
               probe::Gpus::Gpu& gpu) {
  constexpr char kFunction[] = "nvmlDeviceGetP2PStatus";
  constexpr int kReads = 0;
  constexpr int kWorks = 0;
  uint32_t peers = 0;
  for (const nvml::Device other : all) {
    if (other == device) continue;
    int status = -1;
    const int code = library.Call(kFunction, device, other, kReads, &status);
    // These may be about the other GPU, whose own calls will show it.
    if (code == nvml::kGpuIsLost || code == nvml::kResetRequired) return;
    if (!library.Note(gpu, kFunction, code)) return;
    if (status == kWorks) ++peers;
  }
  if (all.size() > 1) gpu.mutable_health()->set_peers(peers);
}

void ReadModes(NvmlLibrary& library, nvml::Device device, probe::Gpus::Gpu& gpu) {
  v1::GpuHealth& health = *gpu.mutable_health();
  unsigned mode = 0;
  unsigned next_mode = 0;
  if (library.Ask(gpu, "nvmlDeviceGetPersistenceMode", device, &mode))
    health.set_persistence_mode(mode != 0);
  if (library.Ask(gpu, "nvmlDeviceGetMigMode", device, &mode, &next_mode))
    health.set_mig_mode(mode != 0);
  if (library.Ask(gpu, "nvmlDeviceGetComputeMode", device, &mode)) gpu.set_compute_mode(mode);
  // Under MIG, BAR1 is divided among the instances.
  if (nvml::Bar1Memory bar1{};
      !health.mig_mode() && library.Ask(gpu, "nvmlDeviceGetBAR1MemoryInfo", device, &bar1))
    health.set_bar1_bytes(bar1.total);
}

}  // namespace

void ReadGpuHealth(NvmlLibrary& library, nvml::Device device, const std::vector<nvml::Device>& all,
                   std::chrono::steady_clock::time_point fabric_deadline, probe::Gpus::Gpu& gpu) {
  ReadRecoveryAction(library, device, gpu);
  ReadModes(library, device, gpu);
  ReadFabric(library, device, gpu);
  while (IsJoiningFabric(gpu.health()) && std::chrono::steady_clock::now() < fabric_deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    gpu.mutable_health()->clear_fabric();
    ReadFabric(library, device, gpu);
  }
  ReadMemoryErrors(library, device, gpu);
  ReadNvLinks(library, device, gpu);
  ReadPeers(library, device, all, gpu);
}

}  // namespace gpuform::agent
