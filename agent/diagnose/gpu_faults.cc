// The GPUs and the driver.
#include "agent/diagnose/faults.h"
#include "agent/diagnose/package_names.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/releases.h"
#include "common/cuda_releases.h"

namespace gpuform::agent {
namespace {

using facts::Machine;

// In a container the driver is another machine's.
std::string Where(const Machine& machine, const std::string& fix) {
  return machine.container().empty()
             ? fix
             : Format("This is a {} container, so the fix belongs on its host.\n{}",
                      machine.container(), fix);
}

std::string CompatOf(const Machine& machine) {
  for (const std::string& library : machine.driver_libraries()) {
    if (StrContains(library, "/compat") && StrContains(library, "libcuda."))
      return ReleaseInName(library, 2);
  }
  return "";
}

void CheckEachGpu(const Machine& machine, FindingSet& notes) {
  const probe::Gpus& gpus = machine.gpus();
  const std::string reset = Where(machine,
                                  "Look for Xid errors in dmesg. Drain the host and power-cycle "
                                  "it; if that recurs, have the GPU replaced.");
  Strings unnamed;
  for (const probe::Gpus::Gpu& gpu : gpus.lost()) {
    if (gpu.bus_id().empty()) unnamed.push_back(gpu.trouble());
    if (gpu.bus_id().empty() ||
        (!machine.container().empty() && !StrContains(gpu.trouble(), "lost")))
      continue;
    notes.Add(kError, "gpu.health", gpu.bus_id(),
              Format("the GPU at {} cannot be opened", gpu.bus_id()),
              Format("The reason given: {}.", gpu.trouble()), reset);
  }
  const bool named_all = std::all_of(gpus.gpus().begin(), gpus.gpus().end(),
                                     [](auto& gpu) { return !gpu.bus_id().empty(); });
  bool explained = false;
  for (const Machine::PciDevice& device : machine.pci_gpus()) {
    const auto is_it = [&](const probe::Gpus::Gpu& gpu) { return gpu.bus_id() == device.bus_id(); };
    // Given to a virtual machine; or, in a container, not given to it.
    if (device.driver().starts_with("vfio") || !machine.container().empty() ||
        gpus.driver().empty() || Any(gpus.lost(), is_it))
      continue;
    const bool undriven = !machine.driven().empty() && !Contains(machine.driven(), device.bus_id());
    if (!device.fallen() && !undriven && (!named_all || Any(gpus.gpus(), is_it))) continue;
    explained = true;
    notes.Add(
        kError, "gpu.health", device.bus_id(),
        Format("the GPU at {} {}", device.bus_id(),
               device.fallen() ? "has fallen off the bus" : "cannot be opened"),
        Format("The bus has {}, and the driver offers {}.{}", Count(machine.pci_gpus_size(), "GPU"),
               gpus.gpus_size(), unnamed.empty() ? "" : Format(" NVML says: {}.", unnamed[0])),
        reset);
  }
  if (!unnamed.empty() && !explained &&
      (machine.container().empty() || StrContains(unnamed[0], "lost"))) {
    notes.Add(kError, "gpu.health", gpus.lost(0).name(),
              Format("{} cannot be opened", gpus.lost(0).name()),
              Format("NVML says: {}.", unnamed[0]), reset);
  }
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    if (gpu.uncorrected_errors() == 0) continue;
    notes.Add(
        kError, "gpu.health", gpu.bus_id(),
        Format("the GPU at {} has uncorrected ECC errors", gpu.bus_id()),
        Format("{} since the driver was loaded. Its results cannot be trusted.",
               gpu.uncorrected_errors()),
        Where(
            machine,
            Format(
                "Drain it and reset it (nvidia-smi -r -i {}). If they come back, have it replaced.",
                gpu.bus_id())));
  }
}

void CheckDriverVersions(const Machine& machine, FindingSet& notes) {
  const std::string& module = machine.gpus().driver();
  const std::string consequence =
      "What runs now goes on, but a restarted service will not come back.";
  std::string other =
      StrContains(machine.gpus().nvml_error(), "differ in version") ? "another version" : "";
  for (const std::string& library : machine.driver_libraries()) {
    const std::string version = ReleaseInName(library, 2);
    if (!version.empty() && version != module && !StrContains(library, "/compat")) other = version;
  }
  if (!other.empty()) {
    notes.Add(
        kError, "driver.mismatch", "the driver",
        Format("the loaded kernel module is {}, and the driver's libraries are {}", module, other),
        "The libraries were changed under the running module. " + consequence,
        Where(machine,
              "Drain the host and reboot it. Then hold the driver's packages, so that unattended "
              "upgrades leave them alone."));
  }
  const std::string& manager = machine.fabric_manager();
  if (!machine.nvswitch() || !machine.container().empty() || manager == module ||
      (manager == other && !other.empty()))
    return;
  notes.Add(kError, "driver.mismatch", "Fabric Manager",
            manager.empty() ? "this NVSwitch host has no Fabric Manager"
                            : Format("Fabric Manager is {}, and the driver is {}",
                                     manager == "?" ? "another version" : manager, module),
            "Without one of the driver's exact version, CUDA gives error 802. " + consequence,
            Format("Drain the host, install exactly nvidia-fabricmanager {}, and start "
                   "nvidia-fabricmanager.service.",
                   module));
}

void CheckKernels(const Machine& machine, FindingSet& notes) {
  if (!machine.container().empty())
    return notes.Check("driver.reboot", "the next boot", v1::Check::SKIPPED,
                       "a container has no kernel of its own");
  // With none for any kernel, the driver is loaded from somewhere else, as by a driver container.
  if (machine.kernels().empty()) return;
  const Machine::Kernel& newest = *machine.kernels().rbegin();
  const bool any = Any(machine.kernels(), [](auto& kernel) { return kernel.has_module(); });
  const int mark = notes.size();
  if (!newest.has_module()) {
    const std::string headers =
        PackageFor("linux-headers-", "kernel-devel-", machine) + newest.release();
    notes.Add(
        any ? kError : kWarning, "driver.reboot", newest.release(),
        Format("the newest kernel, {}, has no NVIDIA module", newest.release()),
        any ? "The next boot starts that kernel, and loses the GPUs."
            : "No installed kernel has one. Unless something else loads the driver, the next boot "
              "loses the GPUs.",
        Format("Before any reboot: {} && dkms autoinstall -k {}",
               InstallCommand({headers}, machine), newest.release()));
  }
  notes.Conclude(mark, "driver.reboot", "the next boot",
                 "looked for the module of kernel " + newest.release());
}

}  // namespace

void FindGpuFaults(const Machine& machine, const std::string& required_gpus, FindingSet& notes) {
  const probe::Gpus& gpus = machine.gpus();
  const bool on_bus = machine.container().empty() && Any(machine.pci_gpus(), [](auto& one) {
                        return !one.driver().starts_with("vfio");
                      });
  const int mark = notes.size();
  if (!required_gpus.empty() &&
      Satisfies(Version::Of(std::to_string(gpus.gpus_size())), required_gpus) != true) {
    notes.Add(
        kError, "gpu.health", "the GPUs",
        Format("the playbook requires {} GPUs, and the host has {}", required_gpus,
               gpus.gpus_size()),
        gpus.gpus().empty() ? "" : "Those that are there: " + Join([&] {
                                     Strings ids;
                                     for (auto& gpu : gpus.gpus()) ids.push_back(gpu.bus_id());
                                     return ids;
                                   }()),
        Where(machine,
              "Compare with lspci on a host of the same kind, and look for Xid errors in dmesg."));
  }
  if (!on_bus && gpus.driver().empty() && gpus.lost().empty()) {
    return notes.Check("gpu.health", "the GPUs",
                       notes.HasError(mark) ? v1::Check::FAIL : v1::Check::SKIPPED,
                       "no NVIDIA device");
  }
  const bool blackwell =
      Any(machine.capabilities(), [](uint32_t gpu) { return gpu >= kFirstBlackwell; }) ||
      Any(gpus.gpus(), [](auto& gpu) { return gpu.capability() >= kFirstBlackwell; }) ||
      Any(machine.pci_gpus(), [](auto& gpu) { return gpu.capability() >= kFirstBlackwell; });
  const bool wrong_modules = blackwell && gpus.proprietary_modules();
  if (!wrong_modules) CheckEachGpu(machine, notes);
  notes.Conclude(mark, "gpu.health", "the GPUs",
                 Format("{}; {}", DescribeGpus(gpus),
                        gpus.driver().empty() ? "no driver" : "driver " + gpus.driver()));
  if (StrContains(gpus.nvml_error(), "gave no answer"))
    notes.Unknown("gpu.nvml", "the GPUs", gpus.nvml_error());

  const int driver_mark = notes.size();
  const std::string steps =
      Where(machine, DriverUpgradeSteps(machine.os_release(),
                                        std::max(LowestDriver(13), Version::Of(gpus.driver())[0])));
  if (gpus.driver().empty()) {
    notes.Add(kError, "driver.old", "the driver",
              "the host has NVIDIA GPUs, and no driver is loaded",
              Any(machine.kernels(), [](auto& one) { return one.has_module(); })
                  ? "A module is installed, but perhaps not for the running kernel, or Secure Boot "
                    "refuses it: see dmesg."
                  : "",
              steps);
  } else {
    if (wrong_modules) {
      notes.Add(kError, "driver.old", "the driver",
                Format("driver {} has the proprietary kernel modules", gpus.driver()),
                "Blackwell works only with the open ones: nvidia-smi finds no device.", steps);
    }
    CheckDriverVersions(machine, notes);
  }
  notes.Conclude(driver_mark, "driver.state", "the driver",
                 "compared the kernel module with the driver's libraries");
  CheckKernels(machine, notes);
}

void FindOldDriver(const Machine& machine, const std::string& who, const std::string& cuda,
                   const std::string& compat, Severity severity, FindingSet& notes) {
  const Version version = Version::Of(cuda);
  const std::string& module = machine.gpus().driver();
  const uint32_t branch =
      std::max({Version::Of(module)[0], Version::Of(compat)[0], Version::Of(CompatOf(machine))[0]});
  if (module.empty() || version.size() == 0) return;
  if (const uint32_t lowest = LowestDriver(version[0]); branch < lowest) {
    v1::Finding& finding =
        notes.Add(severity, "driver.old", "the driver",
                  Format("driver {} is too old for CUDA {}", module, version[0]),
                  Format("It needs {} or later. CUDA says \"driver version is insufficient for "
                         "CUDA runtime version\".",
                         lowest),
                  Where(machine, DriverUpgradeSteps(machine.os_release(), lowest)));
    AddDetail(finding, "for", who);
  } else if (branch < OwnDriver(version) && severity == kError) {
    notes.Add(kInfo, "driver.old", "the driver",
              Format("driver {} is older than CUDA {}", module, version.Text(2)),
              "That works, but for loading that release's PTX and for its newest calls.",
              Format("For those, upgrade to {} or later.", OwnDriver(version)));
  }
}

}  // namespace gpuform::agent
