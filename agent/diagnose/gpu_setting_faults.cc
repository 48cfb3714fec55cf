// Settings of the host that harm serving on several GPUs. The right value depends on the machine,
// so these are warnings, and gpuform changes none of them.
#include "agent/diagnose/gpu_health.h"
#include "agent/inspect/gpus.h"

namespace gpuform::agent {
namespace {

// What the firmware gives a GPU when resizable BAR is off.
constexpr uint64_t kSmallBar1Bytes = 256 << 20;

constexpr char kHowToConfirm[] =
    "To confirm it, run the doctor while the GPUs are idle, which copies between each two "
    "(gpu.peers), or see whether NCCL_P2P_DISABLE=1 ends the hang.";

// Whether some of the traffic between the GPUs crosses PCIe directly. An NVLink bridge may join
// only two of them.
bool HasPeersOnPcie(const probe::Gpus& gpus) {
  if (gpus.gpus_size() < 2 || !IsFromNvml(gpus) || NvmlKnowsFabric(gpus)) return false;
  const bool is_one_pair = gpus.gpus_size() == 2;
  const bool has_switch = gpus.settings().fabric_manager_runs();
  return Any(gpus.gpus(), [&](const probe::Gpus::Gpu& gpu) {
    const v1::GpuHealth& health = gpu.health();
    const bool has_only_nvlink_peers = health.nvlinks() > 0 && (is_one_pair || has_switch);
    return health.peers() > 0 && !has_only_nvlink_peers;
  });
}

// A guest's settings are emulated, and passing GPUs to guests needs ACS and the IOMMU on.
bool PcieSettingsMatter(const probe::Gpus& gpus) {
  return HasPeersOnPcie(gpus) && !gpus.settings().is_virtual_machine();
}

Strings RedirectingBridges(const probe::Gpus& gpus) {
  Strings bridges;
  for (const probe::HostSettings::Gpu& gpu : gpus.settings().gpus()) {
    for (const std::string& bridge : gpu.redirecting_bridges()) AddOnce(bridges, bridge);
  }
  return bridges;
}

// The type of a GPU's IOMMU group, if that translates its addresses. Else "".
std::string TranslatingIommu(const probe::Gpus& gpus) {
  for (const probe::HostSettings::Gpu& gpu : gpus.settings().gpus()) {
    if (gpu.iommu().starts_with("DMA")) return gpu.iommu();
  }
  return "";
}

void FindPcieSettings(const probe::Gpus& gpus, FindingSet& findings) {
  if (const Strings bridges = RedirectingBridges(gpus); !bridges.empty()) {
    v1::Finding& finding = findings.Add(
        kWarning, FindingId::kGpuSettings, "ACS", "ACS redirects the traffic between the GPUs",
        Format("It goes through the processor, which is slow and can hang NCCL. {}", kHowToConfirm),
        "Unless this host passes devices to virtual machines, turn ACS off in its firmware, or at "
        "each boot with `setpci -s BRIDGE ECAP_ACS+6.w=0000`.");
    AddDetail(finding, "bridges", JoinSome(bridges, 16));
  }
  if (const std::string type = TranslatingIommu(gpus); !type.empty()) {
    findings.Add(kWarning, FindingId::kGpuSettings, "IOMMU",
                 "the IOMMU translates the traffic between the GPUs",
                 Format("Their IOMMU groups have the type {}, with which NCCL can hang. {}", type,
                        kHowToConfirm),
                 "Add iommu=pt to the kernel's command line, and reboot.");
  }
}

void FindSmallBar1(const probe::Gpus& gpus, FindingSet& findings) {
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    // Before Ampere, and on a GPU that has no peers, that size is normal.
    const v1::GpuHealth& health = gpu.health();
    if (!health.has_bar1_bytes() || health.bar1_bytes() > kSmallBar1Bytes ||
        gpu.capability() < 80 || health.peers() == 0)
      continue;
    v1::Finding& finding = findings.Add(
        kWarning, FindingId::kGpuSettings, "BAR1", "GPUs have a small BAR1",
        Format("It is {}, so peers and network cards can map only that much of a GPU's memory.",
               HumanBytes(health.bar1_bytes())),
        "Turn on Above 4G Decoding and Resizable BAR in the host's firmware.");
    AddDetail(finding, "gpu", gpu.bus_id());
  }
}

void FindPersistenceModeOff(const probe::Gpus& gpus, FindingSet& findings) {
  // In persistence mode, no GPU is ever stopped.
  const bool is_off = Any(gpus.gpus(), [&](const probe::Gpus::Gpu& gpu) {
    return gpu.health().has_persistence_mode() ? !gpu.health().persistence_mode()
                                               : gpus.would_start_gpus() && !gpu.is_started();
  });
  if (!is_off) return;
  findings.Add(
      gpus.gpus_size() > 1 ? kWarning : kInfo, FindingId::kGpuSettings, "persistence mode",
      "persistence mode is off",
      "The driver stops each GPU that nothing uses, and every program then waits seconds for it to "
      "start. While any is stopped, `status` and drift scans do not ask NVML about their health.",
      FixOnHost(gpus.in_container(),
                "Enable nvidia-persistenced.service, without its --no-persistence-mode. Until the "
                "next boot, `nvidia-smi -pm 1` does the same."));
}

}  // namespace

void FindSettingFaults(const probe::Gpus& gpus, FindingSet& findings) {
  if (gpus.gpus().empty()) return;
  FindPersistenceModeOff(gpus, findings);
  if (HasPeersOnPcie(gpus)) FindSmallBar1(gpus, findings);
  if (!PcieSettingsMatter(gpus)) return;
  FindPcieSettings(gpus, findings);
  const bool is_unread = gpus.settings().acs_unreadable();
  if (!gpus.has_settings() || (is_unread && gpus.in_container())) return;
  findings.AddCheck(CheckId::kGpuSettings, kAllGpus,
                    is_unread ? v1::Check::UNKNOWN : v1::Check::PASS,
                    is_unread ? "the ACS of the bridges above them cannot be read"
                              : "read their IOMMU groups, and the ACS of the bridges above them",
                    is_unread ? v1::Check::ACCESS_DENIED : v1::Check::REASON_UNSPECIFIED);
}

std::string SettingsAgainstPeers(const probe::Gpus& gpus) {
  Strings settings;
  if (!RedirectingBridges(gpus).empty()) settings.emplace_back("ACS redirects peer traffic");
  if (!TranslatingIommu(gpus).empty()) settings.emplace_back("the IOMMU translates addresses");
  return Join(settings, ", and ");
}

}  // namespace gpuform::agent
