// Reads the facts that belong to the whole machine: its PCI bus, kernels, packages and toolkits.
#include <unistd.h>

#include <cstring>

#include "agent/host/file_system.h"
#include "agent/host/machine.h"
#include "agent/host/package_manager.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/loader_model.h"
#include "agent/inspect/survey.h"
#include "agent/inspect/toolkit_survey.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The kind of container that this runs in, or "".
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

// Finds NVIDIA's devices on the PCI bus. Class 0x03 is a GPU, and 0x0680 an NVSwitch.
void ReadPciBus(facts::Machine& machine) {
  for (const std::string& device : Glob("/sys/bus/pci/devices/*")) {
    if (ReadTrimmed(device + "/vendor") != "0x10de") continue;
    const std::string kind = ReadTrimmed(device + "/class");
    if (kind.starts_with("0x0680")) machine.set_nvswitch(true);
    if (!kind.starts_with("0x03")) continue;
    facts::Machine::PciDevice& gpu = *machine.add_pci_gpus();
    gpu.set_bus_id(BaseName(device));
    gpu.set_capability(CapabilityOfDevice(ReadTrimmed(device + "/device")));
    if (const auto driver = ReadLink(device + "/driver")) gpu.set_driver(BaseName(*driver));
    // A device that has fallen off the bus reads as all ones. Only the vendor id is read, since the
    // rest of the configuration space is slow.
    std::string start(2, '\0');
    const auto config = OpenRegularFile(device + "/config");
    gpu.set_fallen(config.ok() && read(config->get(), start.data(), 2) == 2 && start == "\xff\xff");
  }
  for (const std::string& gpu : Glob("/proc/driver/nvidia/gpus/*"))
    machine.add_driven(BaseName(gpu));
  if (!Glob("/proc/driver/nvidia-nvswitch/devices/*").empty()) machine.set_nvswitch(true);
}

bool HasNvidiaModule(const std::string& folder) {
  // modprobe loads only what this index lists.
  if (const auto index = ReadFile(folder + "/modules.dep"); index.ok() && !index->empty()) {
    return Any(Split(*index, "\n"), [](const std::string& line) {
      const std::string name = BaseName(line.substr(0, line.find(':')));
      return name.starts_with("nvidia.ko") || name.starts_with("nvidia-current.ko") ||
             name.starts_with("nvidia-current-open.ko");
    });
  }
  bool found = false;
  Walk(folder, [&](const std::string& path, const struct stat&) {
    found |= BaseName(path).starts_with("nvidia.ko");
    return !found;
  }).IgnoreError();
  return found;
}

// Lists the installed kernels, oldest first, and whether each has NVIDIA's module.
void ReadKernels(facts::Machine& machine) {
  Strings releases = ListFolder(IsFolder("/lib/modules") ? "/lib/modules" : "/usr/lib/modules")
                         .value_or(Strings());
  // A removed kernel leaves its folder behind.
  const auto boots = [](const std::string& release) {
    return Exists("/boot/vmlinuz-" + release) || Exists("/lib/modules/" + release + "/vmlinuz");
  };
  if (Any(releases, boots)) std::erase_if(releases, std::not_fn(boots));
  std::sort(releases.begin(), releases.end(),
            [](auto& a, auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  for (const std::string& release : releases) {
    facts::Machine::Kernel& kernel = *machine.add_kernels();
    kernel.set_release(release);
    kernel.set_has_module(HasNvidiaModule(
        (IsFolder("/lib/modules") ? "/lib/modules/" : "/usr/lib/modules/") + release));
  }
}

// Finds the packages that dpkg left unfinished, and the version of Fabric Manager.
void ReadDpkgStatus(facts::Machine& machine) {
  std::string package;
  bool installed = false;
  // These only wait for a package that failed, so they are listed after it.
  Strings unpacked;
  for (const std::string& line : Split(ReadFile("/var/lib/dpkg/status").value_or(""), "\n")) {
    if (line.starts_with("Package: ")) package = line.substr(9);
    if (line.starts_with("Version: ") && installed &&
        GlobMatches("nvidia-fabric*manager*", package) && !StrContains(package, "dev")) {
      machine.set_fabric_manager(line.substr(9, line.find('-') - 9));
    }
    if (!line.starts_with("Status: ")) continue;
    const std::string state = line.substr(line.rfind(' ') + 1);
    installed = state == "installed";
    if (state.starts_with("half-")) machine.add_broken_packages(Format("{} ({})", package, state));
    if (state == "unpacked") unpacked.push_back(Format("{} ({})", package, state));
  }
  for (const std::string& one : unpacked) machine.add_broken_packages(one);
  machine.set_dpkg_interrupted(!Glob("/var/lib/dpkg/updates/[0-9]*").empty());
}

void ReadPackages(facts::Machine& machine) {
  ReadDpkgStatus(machine);
  const auto manager =
      Exists("/var/lib/dpkg/status") ? MakeAptManager(Layout()) : PackageManager::Detect(Layout());
  if (manager) machine.set_package_manager(manager->name());
  if (const int holder = manager ? manager->LockHolder() : 0; holder != 0)
    machine.set_package_lock_holder(ProcessName(holder));

  const auto program = MappedFile::Open("/usr/bin/nv-fabricmanager");
  if (!program.ok() || !machine.fabric_manager().empty()) return;
  // No package gives Fabric Manager's version, but the program holds it as text.
  const std::string& driver = machine.gpus().driver();
  machine.set_fabric_manager(!driver.empty() && StrContains(program->bytes(), driver) ? driver
                                                                                      : "?");
}

}  // namespace

void SurveyMachine(facts::Machine& machine) {
  machine.set_container(ContainerKind());
  machine.set_os_release(ReadTrimmed("/etc/os-release"));
  ReadPciBus(machine);
  if (machine.container().empty() &&
      machine.pci_gpus_size() + machine.gpus().gpus_size() + machine.gpus().driver().size() > 0)
    ReadKernels(machine);
  ReadPackages(machine);
  LoaderModel model({});
  machine.set_glibc(model.glibc());
  for (const char* soname : {"libcuda.so.1", "libnvidia-ml.so.1"}) {
    for (const LoadedFile& file : model.Search(soname, {LoadedFile()}, 0, true)) {
      machine.add_driver_libraries(RealPath(file.path).value_or(file.path));
    }
  }
  const Strings toolkits = FindToolkits();
  for (const std::string& folder : toolkits) {
    machine.add_toolkits(folder);
    facts::Machine::Alias& alias = *machine.add_toolkit_aliases();
    alias.set_path(folder);
    alias.set_name(folder);
    // Of all the paths to a toolkit, the most specific names it: /usr/local/cuda-13.0 sorts after
    // cuda and cuda-13.
    for (const std::string& other : toolkits) {
      const bool is_more_specific =
          std::pair(other.starts_with("/usr/local/cuda-"), other) >
          std::pair(alias.name().starts_with("/usr/local/cuda-"), alias.name());
      if (RealPath(other) && RealPath(other) == RealPath(folder) && is_more_specific)
        alias.set_name(other);
    }
  }
}

}  // namespace gpuform::agent
