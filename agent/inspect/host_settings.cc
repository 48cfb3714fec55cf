#include "agent/inspect/host_settings.h"

#include <cstring>
#include <map>

#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Without CAP_SYS_ADMIN, sysfs gives only the header of a configuration space.
constexpr size_t kConfigHeaderBytes = 64;

// 0 past the end.
uint32_t ConfigWord(std::string_view config, size_t offset) {
  uint32_t word = 0;
  if (offset + sizeof word <= config.size()) std::memcpy(&word, &config[offset], sizeof word);
  return word;
}

// x86 processors have a flag for it. Elsewhere the firmware names the machine.
bool IsVirtualMachine() {
  return StrContains(ReadTrimmed("/proc/cpuinfo"), " hypervisor") ||
         ReadTrimmed("/sys/class/dmi/id/sys_vendor") == "QEMU" ||
         StrContains(ReadTrimmed("/sys/class/dmi/id/product_name"), "Virtual Machine");
}

void FindFabricManager(probe::HostSettings& settings) {
  for (const std::string& process : Glob("/proc/[0-9]*")) {
    // The kernel cuts a name at 15 bytes.
    if (ReadTrimmed(process + "/comm") != "nv-fabricmanage") continue;
    settings.set_fabric_manager_runs(true);
    const auto its_namespace = ReadLink(process + "/ns/pid");
    settings.set_fabric_manager_in_container(
        Exists(process + "/root/.dockerenv") || Exists(process + "/root/run/.containerenv") ||
        StrContains(ReadTrimmed(process + "/cgroup"), "kubepods") ||
        (its_namespace && its_namespace != ReadLink("/proc/self/ns/pid")));
  }
}

}  // namespace

std::string ContainerKind() {
  if (Exists("/.dockerenv")) return "docker";
  if (Exists("/run/.containerenv")) return "podman";
  std::string named = ReadTrimmed("/run/systemd/container");
  for (const std::string& entry :
       Split(ReadTrimmed("/proc/1/environ"), std::string_view("\0", 1))) {
    if (entry.starts_with("container=")) named = entry.substr(10);
    if (entry.starts_with("KUBERNETES_SERVICE_HOST=")) named = "kubernetes";
  }
  return Contains(Split("docker podman lxc lxc-libvirt oci systemd-nspawn wsl kubernetes", " "),
                  named)
             ? named
             : "";
}

bool HasNvswitches(const Layout& layout) {
  const auto is_switch = [](const std::string& device) {
    return ReadTrimmed(device + "/vendor") == "0x10de" &&
           ReadTrimmed(device + "/class").starts_with("0x0680");
  };
  return !Glob(layout.root + "/proc/driver/nvidia-nvswitch/devices/*").empty() ||
         Any(Glob(layout.root + "/sys/bus/pci/devices/*"), is_switch) ||
         HasNvswitchesBehindBridges(layout);
}

bool HasNvswitchesBehindBridges(const Layout& layout) {
  return Any(Glob(layout.root + "/sys/class/infiniband/*/device/vpd"),
             [](const std::string& vpd) { return StrContains(ReadTrimmed(vpd), "SW_MNG"); });
}

bool RedirectsPeerTraffic(std::string_view config) {
  constexpr size_t kFirstExtendedCapability = 0x100;
  constexpr uint32_t kAcsCapability = 0x0d;
  // In the control register: P2P Request Redirect and P2P Completion Redirect.
  constexpr uint32_t kRedirects = 1 << 2 | 1 << 3;
  size_t offset = kFirstExtendedCapability;
  // A damaged list can loop, and no more than this many entries fit in the space.
  for (int entries = 0; entries < 480 && offset >= kFirstExtendedCapability; ++entries) {
    const uint32_t header = ConfigWord(config, offset);
    if ((header & 0xffff) == kAcsCapability)
      return (ConfigWord(config, offset + 4) >> 16 & kRedirects) != 0;
    offset = header >> 20 & 0xffc;
  }
  return false;
}

probe::HostSettings ReadHostSettings(const probe::Gpus& gpus) {
  probe::HostSettings settings;
  if (gpus.gpus().empty()) return settings;
  FindFabricManager(settings);
  // The rest is about peers.
  if (gpus.gpus_size() < 2) return settings;
  settings.set_is_virtual_machine(IsVirtualMachine());
  // GPUs share bridges, and a configuration space is slow to read.
  std::map<std::string, std::string> configs;
  for (const probe::Gpus::Gpu& found : gpus.gpus()) {
    const auto device = RealPath("/sys/bus/pci/devices/" + found.bus_id());
    if (found.bus_id().empty() || !device) continue;
    probe::HostSettings::Gpu& gpu = *settings.add_gpus();
    gpu.set_bus_id(found.bus_id());
    gpu.set_iommu(Printable(ReadTrimmed(*device + "/iommu_group/type")));
    // A guest's bridges are emulated, and say nothing of the real ones.
    if (settings.is_virtual_machine()) continue;
    // In sysfs a device's folder is inside that of its bridge.
    for (std::string bridge = Parent(*device); Exists(bridge + "/config");
         bridge = Parent(bridge)) {
      if (!configs.contains(bridge)) configs[bridge] = ReadFile(bridge + "/config").value_or("");
      if (configs[bridge].size() <= kConfigHeaderBytes) settings.set_acs_unreadable(true);
      if (RedirectsPeerTraffic(configs[bridge])) gpu.add_redirecting_bridges(BaseName(bridge));
    }
  }
  return settings;
}

}  // namespace gpuform::agent
