// Faults of the GPUs and of the driver.
#include "agent/diagnose/faults.h"
#include "agent/diagnose/kernel_modules.h"
#include "agent/diagnose/package_names.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/releases.h"
#include "common/cuda_releases.h"

namespace gpuform::agent {
namespace {

using facts::Machine;

// Returns `fix`. In a container, whose driver is its host's, it also says where to apply it.
std::string FixOnHost(const Machine& machine, const std::string& fix) {
  return machine.container().empty()
             ? fix
             : Format("This is a {} container, so the fix belongs on its host.\n{}",
                      machine.container(), fix);
}

// The version of the cuda-compat that the loader gives host-wide, or "".
std::string HostWideCompatDriver(const Machine& machine) {
  for (const std::string& library : machine.driver_libraries()) {
    if (StrContains(library, "/compat") && StrContains(library, "libcuda."))
      return ReleaseInName(library, 2);
  }
  return "";
}

std::string HowToRecoverGpu(const Machine& machine) {
  return FixOnHost(
      machine,
      "Look for Xid errors in dmesg. Drain the host and power-cycle it; if that recurs, "
      "have the GPU replaced.");
}

bool IsPassedToVirtualMachine(const Machine::PciDevice& device) {
  return device.driver().starts_with("vfio");
}

// A container may simply be denied some of its host's GPUs. There, only a lost one is a fault.
bool IsFaultToBeUnopenable(const probe::Gpus::Gpu& gpu, const Machine& machine) {
  return machine.container().empty() || gpu.trouble_reason() == v1::Check::GPU_LOST;
}

// Whether the bus has the GPU, and the driver neither offers it nor lists it as lost.
bool IsMissingFromDriver(const Machine::PciDevice& device, const Machine& machine) {
  const probe::Gpus& gpus = machine.gpus();
  const auto is_device = [&](const probe::Gpus::Gpu& gpu) {
    return gpu.bus_id() == device.bus_id();
  };
  // A container sees its host's whole bus, but is given only some of the GPUs.
  if (IsPassedToVirtualMachine(device) || !machine.container().empty() || gpus.driver().empty() ||
      Any(gpus.lost(), is_device))
    return false;
  const bool is_undriven =
      !machine.driven().empty() && !Contains(machine.driven(), device.bus_id());
  const bool all_have_bus_ids = !Any(gpus.gpus(), [](auto& gpu) { return gpu.bus_id().empty(); });
  return device.fallen() || is_undriven || (all_have_bus_ids && !Any(gpus.gpus(), is_device));
}

// Reports each GPU that cannot be opened, by its bus id where NVML or the bus tells it.
void FindUnopenableGpus(const Machine& machine, FindingSet& findings) {
  const probe::Gpus& gpus = machine.gpus();
  const probe::Gpus::Gpu* without_bus_id = nullptr;
  for (const probe::Gpus::Gpu& gpu : gpus.lost()) {
    if (gpu.bus_id().empty()) {
      if (without_bus_id == nullptr) without_bus_id = &gpu;
    } else if (IsFaultToBeUnopenable(gpu, machine)) {
      findings.Add(kError, FindingId::kGpuHealth, gpu.bus_id(),
                   Format("the GPU at {} cannot be opened", gpu.bus_id()),
                   Format("The reason given: {}.", gpu.trouble()), HowToRecoverGpu(machine));
    }
  }
  const std::string nvml_says =
      without_bus_id == nullptr ? "" : Format("NVML says: {}.", without_bus_id->trouble());
  bool is_found_on_bus = false;
  for (const Machine::PciDevice& device : machine.pci_gpus()) {
    if (!IsMissingFromDriver(device, machine)) continue;
    is_found_on_bus = true;
    findings.Add(kError, FindingId::kGpuHealth, device.bus_id(),
                 Format("the GPU at {} {}", device.bus_id(),
                        device.fallen() ? "has fallen off the bus" : "cannot be opened"),
                 Trim(Format("The bus has {}, and the driver offers {}. {}",
                             Count(machine.pci_gpus_size(), "GPU"), gpus.gpus_size(), nvml_says)),
                 HowToRecoverGpu(machine));
  }
  if (without_bus_id == nullptr || is_found_on_bus ||
      !IsFaultToBeUnopenable(*without_bus_id, machine))
    return;
  findings.Add(kError, FindingId::kGpuHealth, without_bus_id->name(),
               Format("{} cannot be opened", without_bus_id->name()), nvml_says,
               HowToRecoverGpu(machine));
}

void FindEccErrors(const Machine& machine, FindingSet& findings) {
  for (const probe::Gpus::Gpu& gpu : machine.gpus().gpus()) {
    if (gpu.health().uncorrected_errors() == 0) continue;
    findings.Add(
        kError, FindingId::kGpuHealth, gpu.bus_id(),
        Format("the GPU at {} has uncorrected ECC errors", gpu.bus_id()),
        Format("{} since the driver was loaded. Its results cannot be trusted.",
               gpu.health().uncorrected_errors()),
        FixOnHost(
            machine,
            Format(
                "Drain it and reset it (nvidia-smi -r -i {}). If they come back, have it replaced.",
                gpu.bus_id())));
  }
}

// The driver's libraries and Fabric Manager must have exactly the loaded kernel module's version.
void CheckDriverVersions(const Machine& machine, FindingSet& findings) {
  const std::string& module = machine.gpus().driver();
  const std::string consequence =
      "What runs now goes on, but a restarted service will not come back.";
  // The libraries' version, if it is not the module's.
  std::string other =
      machine.gpus().nvml_reason() == v1::Check::DRIVER_VERSIONS_DIFFER ? "another version" : "";
  for (const std::string& library : machine.driver_libraries()) {
    const std::string version = ReleaseInName(library, 2);
    if (!version.empty() && version != module && !StrContains(library, "/compat")) other = version;
  }
  if (!other.empty()) {
    findings.Add(
        kError, FindingId::kDriverMismatch, "the driver",
        Format("the loaded kernel module is {}, and the driver's libraries are {}", module, other),
        "The libraries were changed under the running module. " + consequence,
        FixOnHost(
            machine,
            "Drain the host and reboot it. Then hold the driver's packages, so that unattended "
            "upgrades leave them alone."));
  }
  const std::string& manager = machine.fabric_manager();
  // If Fabric Manager was upgraded with the libraries, the same reboot cures both.
  const bool fits = manager == module || (manager == other && !other.empty());
  if (!machine.nvswitch() || !machine.container().empty() || fits) return;
  const std::string version = manager == "?" ? "another version" : manager;
  findings.Add(kError, FindingId::kDriverMismatch, kFabricManagerSubject,
               manager.empty()
                   ? "this NVSwitch host has no Fabric Manager"
                   : Format("Fabric Manager is {}, and the driver is {}", version, module),
               "Without one of the driver's exact version, CUDA gives error 802. " + consequence,
               Format("Drain the host, install exactly nvidia-fabricmanager {}, and start "
                      "nvidia-fabricmanager.service.",
                      module));
}

// The next boot starts the newest kernel, which must have an NVIDIA module.
void CheckNewestKernel(const Machine& machine, FindingSet& findings) {
  if (!machine.container().empty())
    return findings.AddCheck(CheckId::kDriverReboot, "the next boot", v1::Check::SKIPPED,
                             "a container has no kernel of its own");
  if (machine.kernels().empty()) return;
  const Machine::Kernel& newest = *machine.kernels().rbegin();
  // If no kernel has a module, the driver may be loaded from elsewhere, as by a driver container.
  const bool any_has_module =
      Any(machine.kernels(), [](auto& kernel) { return kernel.has_module(); });
  const int mark = findings.Mark();
  if (!newest.has_module()) {
    const std::string headers =
        PackageFor("linux-headers-", "kernel-devel-", machine) + newest.release();
    findings.Add(
        ErrorIf(any_has_module), FindingId::kDriverReboot, newest.release(),
        Format("the newest kernel, {}, has no NVIDIA module", newest.release()),
        any_has_module
            ? "The next boot starts that kernel, and loses the GPUs."
            : "No installed kernel has one. Unless something else loads the driver, the next boot "
              "loses the GPUs.",
        Format("Before any reboot: {} && dkms autoinstall -k {}",
               InstallCommand({headers}, machine), newest.release()));
  }
  findings.AddSummaryCheck(mark, CheckId::kDriverReboot, "the next boot",
                           "looked for the module of kernel " + newest.release());
}

void CheckGpuCount(const Machine& machine, const std::string& required, FindingSet& findings) {
  const auto& gpus = machine.gpus().gpus();
  if (required.empty() || Satisfies(Version::Of(std::to_string(gpus.size())), required) == true)
    return;
  Strings bus_ids;
  for (const probe::Gpus::Gpu& gpu : gpus) bus_ids.push_back(gpu.bus_id());
  findings.Add(
      kError, FindingId::kGpuHealth, "the GPUs",
      Format("the playbook requires {} GPUs, and the host has {}", required, gpus.size()),
      gpus.empty() ? "" : "Those that are there: " + Join(bus_ids),
      FixOnHost(
          machine,
          "Compare with lspci on a host of the same kind, and look for Xid errors in dmesg."));
}

// The compute capabilities that are known without NVML: those that were assumed, and the bus's.
std::vector<uint32_t> CapabilitiesBesideNvml(const Machine& machine) {
  std::vector<uint32_t> known(machine.capabilities().begin(), machine.capabilities().end());
  for (const Machine::PciDevice& device : machine.pci_gpus()) known.push_back(device.capability());
  return known;
}

void CheckDriver(const Machine& machine, const std::optional<std::string>& module_fault,
                 FindingSet& findings) {
  const std::string& driver = machine.gpus().driver();
  const int mark = findings.Mark();
  const uint32_t branch = std::max(MinimumDriverFor(13), Version::Of(driver)[0]);
  const std::string steps = FixOnHost(machine, DriverUpgradeSteps(machine.os_release(), branch));
  if (driver.empty()) {
    const bool has_module = Any(machine.kernels(), [](auto& one) { return one.has_module(); });
    findings.Add(kError, FindingId::kDriverOld, "the driver",
                 "the host has NVIDIA GPUs, and no driver is loaded",
                 has_module ? "A module is installed, but perhaps not for the running kernel, or "
                              "Secure Boot refuses it: see dmesg."
                            : "",
                 steps);
  } else {
    if (module_fault) {
      findings.Add(kError, FindingId::kDriverOld, "the driver", *module_fault,
                   "With these modules, nvidia-smi finds no device.", steps);
    }
    CheckDriverVersions(machine, findings);
  }
  findings.AddSummaryCheck(mark, CheckId::kDriverState, "the driver",
                           "compared the kernel module with the driver's libraries");
}

}  // namespace

void FindGpuFaults(const Machine& machine, const std::string& required_gpus, FindingSet& findings) {
  const probe::Gpus& gpus = machine.gpus();
  const int mark = findings.Mark();
  CheckGpuCount(machine, required_gpus, findings);
  const bool has_gpu_on_bus = machine.container().empty() &&
                              !std::ranges::all_of(machine.pci_gpus(), IsPassedToVirtualMachine);
  if (!has_gpu_on_bus && gpus.driver().empty() && gpus.lost().empty()) {
    findings.AddCheck(CheckId::kGpuHealth, "the GPUs",
                      findings.HasError(mark) ? v1::Check::FAIL : v1::Check::SKIPPED,
                      "no NVIDIA device");
    return;
  }
  const std::optional<std::string> module_fault =
      FindKernelModuleFault(gpus, CapabilitiesBesideNvml(machine));
  // With the wrong modules no GPU can be opened, and that is not the hardware's fault.
  if (!module_fault) {
    FindUnopenableGpus(machine, findings);
    FindEccErrors(machine, findings);
  }
  findings.AddSummaryCheck(mark, CheckId::kGpuHealth, "the GPUs",
                           Format("{}; {}", DescribeGpus(gpus),
                                  gpus.driver().empty() ? "no driver" : "driver " + gpus.driver()));
  if (gpus.nvml_reason() == v1::Check::NO_ANSWER)
    findings.AddCheck(CheckId::kGpuNvml, "the GPUs", v1::Check::UNKNOWN, gpus.nvml_error(),
                      gpus.nvml_reason());
  CheckDriver(machine, module_fault, findings);
  CheckNewestKernel(machine, findings);
}

void FindOldDriver(const Machine& machine, const std::string& user, const std::string& cuda,
                   const std::string& compat_driver, Severity severity, FindingSet& findings) {
  const Version version = Version::Of(cuda);
  const std::string& module = machine.gpus().driver();
  // A forward-compatibility driver stands in for an older kernel module.
  const uint32_t branch = std::max({Version::Of(module)[0], Version::Of(compat_driver)[0],
                                    Version::Of(HostWideCompatDriver(machine))[0]});
  if (module.empty() || version.size() == 0) return;
  if (const uint32_t lowest = MinimumDriverFor(version[0]); branch < lowest) {
    v1::Finding& finding =
        findings.Add(severity, FindingId::kDriverOld, "the driver",
                     Format("driver {} is too old for CUDA {}", module, version[0]),
                     Format("It needs {} or later. CUDA says \"driver version is insufficient for "
                            "CUDA runtime version\".",
                            lowest),
                     FixOnHost(machine, DriverUpgradeSteps(machine.os_release(), lowest)));
    AddDetail(finding, "for", user);
  } else if (branch < DriverReleasedWith(version) && severity == kError) {
    findings.Add(kInfo, FindingId::kDriverOld, "the driver",
                 Format("driver {} is older than CUDA {}", module, version.Text(2)),
                 "That works, but for loading that release's PTX and for its newest calls.",
                 Format("For those, upgrade to {} or later.", DriverReleasedWith(version)));
  }
}

}  // namespace gpuform::agent
