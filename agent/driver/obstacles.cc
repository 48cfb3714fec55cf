#include "agent/driver/obstacles.h"

#include "agent/driver/modules.h"
#include "agent/inspect/host_settings.h"
#include "common/cuda_releases.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The open modules need the GPU System Processor, which came with Turing.
constexpr uint32_t kFirstTuring = 75;
// The last branch for Maxwell, Pascal and Volta.
constexpr uint32_t kLastBranchBeforeTuring = 580;

// A vGPU is named after its profile, such as "GRID A100-4C" or "NVIDIA L40S-12Q".
bool IsVgpuName(const std::string& name) {
  return name.starts_with("GRID ") || GlobMatches("*-[0-9][ABCQ]", name) ||
         GlobMatches("*-[0-9][0-9][ABCQ]", name);
}

std::string WhyDriverIsForeign(const Layout& layout, const probe::Gpus& gpus) {
  if (gpus.in_container())
    return Format("this is a container ({}), whose driver is its host's", ContainerKind());
  // The Operator's driver container mounts its root folder there.
  if (!ListFolder(layout.root + "/run/nvidia/driver").value_or(Strings()).empty())
    return "the GPU Operator runs this node's driver, from /run/nvidia/driver";
  if (IsModuleLoaded(layout, "nvidia_vgpu_vfio") ||
      Exists(layout.root + "/usr/bin/nvidia-vgpu-mgr"))
    return "this host has NVIDIA's vGPU manager, which no repository offers";
  if (Any(gpus.gpus(), [](auto& gpu) { return IsVgpuName(gpu.name()); }) ||
      Exists(layout.root + "/usr/bin/nvidia-gridd"))
    return "this host has a vGPU driver, which must match its hypervisor's";
  return "";
}

}  // namespace

Status CheckDriverIsHosts(const Layout& layout, const probe::Gpus& gpus) {
  const std::string why = WhyDriverIsForeign(layout, gpus);
  if (why.empty()) return OkStatus();
  return Refused("gpuform does not change this driver: {}", why)
      .Id(FindingId::kDriverForeign)
      .Fix(
          "Change the driver where it comes from, and leave `driver` out for this host. "
          "`requires` can still demand a version, and `source: compat` may spare the upgrade.");
}

Status CheckDriverSupportsGpus(const probe::Gpus& gpus, const std::string& version,
                               bool proprietary) {
  const uint32_t branch = Version::Of(version)[0];
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    const uint32_t capability = gpu.capability();
    if (capability == 0) continue;
    const auto refuse = [&](const std::string& why, const std::string& fix) {
      return Refused("driver {} does not support the {} at {}: {}", version, gpu.name(),
                     gpu.bus_id(), why)
          .Id(FindingId::kDriverUnsupported)
          .Fix("{}", fix);
    };
    const uint32_t first = DriverReleasedWith(FirstToolkitFor(capability));
    if (branch < first) return refuse("that GPU is newer", Format("Use {} or later.", first));
    if (capability < kFirstTuring && branch > kLastBranchBeforeTuring) {
      return refuse("that GPU is too old",
                    Format("Use {}, with `modules: proprietary`.", kLastBranchBeforeTuring));
    }
    if (capability < kFirstTuring && !proprietary)
      return refuse("the open modules need Turing or later", "Set `modules: proprietary`.");
    if (capability >= kFirstBlackwell && proprietary)
      return refuse("Blackwell works only with the open modules", "Set `modules: open`.");
  }
  return OkStatus();
}

Strings GpusToDrive(const Layout& layout, const probe::Gpus& gpus) {
  Strings bus_ids;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    const auto bound =
        ReadLink(Format("{}/sys/bus/pci/devices/{}/driver", layout.root, gpu.bus_id()));
    if (!bound || BaseName(*bound) == "nvidia" || BaseName(*bound) == kNouveau)
      bus_ids.push_back(gpu.bus_id());
  }
  return bus_ids;
}

}  // namespace gpuform::agent
