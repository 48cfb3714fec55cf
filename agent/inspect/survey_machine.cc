// Reads the facts that belong to the whole machine: its PCI bus, kernels, packages and toolkits.
#include <unistd.h>

#include "agent/host/file_system.h"
#include "agent/host/machine.h"
#include "agent/host/package_manager.h"
#include "agent/inspect/boot_kernels.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/host_settings.h"
#include "agent/inspect/initramfs.h"
#include "agent/inspect/loader_model.h"
#include "agent/inspect/survey.h"
#include "agent/inspect/toolkit_survey.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Finds NVIDIA's GPUs on the PCI bus, where their class is 0x03.
void ReadPciBus(facts::Machine& machine) {
  for (const std::string& device : Glob("/sys/bus/pci/devices/*")) {
    if (ReadTrimmed(device + "/vendor") != "0x10de") continue;
    if (!ReadTrimmed(device + "/class").starts_with("0x03")) continue;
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
}

// The path of NVIDIA's module in a kernel's folder of modules, or "".
std::string FindNvidiaModule(const std::string& folder) {
  if (const Strings indexed = IndexedModules(folder); !indexed.empty()) {
    for (const std::string& path : indexed) {
      if (IsNvidiaModule(path)) return folder + "/" + path;
    }
    return "";
  }
  std::string found;
  Walk(folder, [&](const std::string& path, const struct stat&) {
    if (IsNvidiaModule(path)) found = folder + "/" + path;
    return found.empty();
  }).IgnoreError();
  return found;
}

// Unpacking an initramfs takes a second or so. So that is done only if the module on the disk is
// newer than it, or if the loaded module is not that of the driver's libraries.
void ReadInitramfs(const std::string& module, const facts::Machine& machine,
                   facts::Machine::Kernel& kernel) {
  const bool is_mismatched = Any(machine.driver_libraries(), [&](const std::string& library) {
    return !library.ends_with(machine.gpus().driver()) && !StrContains(library, "/compat");
  });
  const std::string path = InitramfsOf("", kernel.release());
  struct stat of_image{};
  struct stat of_module{};
  if (stat(path.c_str(), &of_image) != 0 || stat(module.c_str(), &of_module) != 0) return;
  if (!is_mismatched && of_image.st_mtime > of_module.st_ctime) return;
  const auto image = MappedFile::Open(path);
  const std::string version = image.ok() ? ReadGpuModules(image->bytes()).nvidia : "";
  if (version.empty()) return;
  kernel.set_initramfs(path);
  kernel.set_initramfs_module(version);
}

// Lists the installed kernels, oldest first, and whether each has NVIDIA's module.
void ReadKernels(facts::Machine& machine) {
  const Strings releases = InstalledKernels("");
  for (const std::string& release : releases) {
    facts::Machine::Kernel& kernel = *machine.add_kernels();
    kernel.set_release(release);
    const std::string module = FindNvidiaModule(ModulesFolder("", release));
    kernel.set_has_module(!module.empty());
    // The next boot starts the newest kernel.
    if (release == releases.back()) ReadInitramfs(module, machine, kernel);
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
  machine.set_nvswitch(HasNvswitches(Layout()));
  ReadPackages(machine);
  LoaderModel model({});
  machine.set_glibc(model.glibc());
  for (const char* soname : {"libcuda.so.1", "libnvidia-ml.so.1"}) {
    for (const LoadedFile& file : model.Search(soname, {LoadedFile()}, 0, true)) {
      machine.add_driver_libraries(RealPath(file.path).value_or(file.path));
    }
  }
  if (machine.container().empty() &&
      machine.pci_gpus_size() + machine.gpus().gpus_size() + machine.gpus().driver().size() > 0)
    ReadKernels(machine);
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
