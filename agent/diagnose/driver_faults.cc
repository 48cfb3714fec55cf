// Faults of the driver: its kernel module, its libraries and Fabric Manager, now and after a
// reboot.
#include "agent/diagnose/faults.h"
#include "agent/diagnose/gpu_health.h"
#include "agent/diagnose/package_names.h"
#include "agent/inspect/boot_kernels.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/releases.h"
#include "common/cuda_releases.h"

namespace gpuform::agent {
namespace {

using facts::Machine;

constexpr char kNoRestart[] = "What runs now goes on, but a restarted service will not come back.";

bool IsInContainer(const Machine& machine) { return !machine.container().empty(); }

// The version of the cuda-compat that the loader gives host-wide, or "".
std::string HostWideCompatDriver(const Machine& machine) {
  for (const std::string& library : machine.driver_libraries()) {
    if (StrContains(library, "/compat") && StrContains(library, "libcuda."))
      return ReleaseInName(library, 2);
  }
  return "";
}

// The version of the driver's libraries. It is the module's unless some library has another.
std::string VersionOfDriverLibraries(const Machine& machine) {
  std::string found = machine.gpus().driver();
  for (const std::string& library : machine.driver_libraries()) {
    const std::string version = ReleaseInName(library, 2);
    if (!version.empty() && version != machine.gpus().driver() && !StrContains(library, "/compat"))
      found = version;
  }
  return found;
}

// The kernel of the next boot, if its initramfs has a module that the libraries do not work with.
const Machine::Kernel* KernelWithOldInitramfs(const Machine& machine) {
  if (machine.kernels().empty()) return nullptr;
  const Machine::Kernel& newest = *machine.kernels().rbegin();
  const bool is_old = newest.has_initramfs() && !machine.gpus().driver().empty() &&
                      newest.initramfs_module() != VersionOfDriverLibraries(machine);
  return is_old ? &newest : nullptr;
}

std::string HowToRebuild(const Machine::Kernel& kernel) {
  return Join(RebuildInitramfsCommand(kernel.initramfs(), kernel.release()), " ");
}

// The driver's libraries must have exactly the loaded kernel module's version.
void CheckDriverLibraries(const Machine& machine, FindingSet& findings) {
  const std::string& module = machine.gpus().driver();
  std::string libraries = VersionOfDriverLibraries(machine);
  if (libraries == module) {
    if (machine.gpus().nvml_reason() != v1::Check::DRIVER_VERSIONS_DIFFER) return;
    libraries = "another version";
  }
  std::string cause = "The libraries were changed under the running module.";
  std::string fix =
      "Drain the host and reboot it. Then hold the driver's packages, so that unattended upgrades "
      "leave them alone.";
  if (const Machine::Kernel* kernel = KernelWithOldInitramfs(machine)) {
    cause = Format("The initramfs {} holds the module {}, so a reboot alone does not help.",
                   kernel->initramfs(), kernel->initramfs_module());
    fix = Format("Run `{}`. Then drain the host and reboot it.", HowToRebuild(*kernel));
  }
  v1::Finding& finding =
      findings.Add(kError, FindingId::kDriverMismatch, "the driver",
                   Format("the loaded kernel module is {}, and the driver's libraries are {}",
                          module, libraries),
                   cause + " " + kNoRestart, FixOnHost(IsInContainer(machine), fix));
  if (!IsInContainer(machine)) finding.mutable_remedy()->set_kind(v1::Remedy::DRIVER);
}

// The NVSwitches of an HGX B200 or B300 are not on the PCI bus. A virtual machine may have its GPUs
// without them.
bool HasOwnNvswitches(const Machine& machine) {
  const probe::Gpus& gpus = machine.gpus();
  const auto is_hgx_blackwell = [](auto& gpu) {
    return GlobMatches("NVIDIA B[23]00*", gpu.name());
  };
  return machine.nvswitch() || (gpus.has_settings() && !gpus.settings().is_virtual_machine() &&
                                gpus.gpus_size() > 1 && Any(gpus.gpus(), is_hgx_blackwell));
}

// GPUs that have joined the fabric stay in it without Fabric Manager, until the driver stops them.
void ReportStoppedFabricManager(const probe::Gpus& gpus, bool is_ready, const std::string& cause,
                                FindingSet& findings) {
  const bool gpus_stay_started =
      !Any(gpus.gpus(), [](auto& gpu) { return !gpu.health().persistence_mode(); });
  const bool is_harmless_now = is_ready && gpus_stay_started;
  findings.Add(ErrorIf(!is_harmless_now), FindingId::kGpuFabric, kFabricManagerSubject,
               "Fabric Manager is installed, and does not run",
               is_harmless_now ? "The GPUs are in the fabric still. One that is reset cannot join "
                                 "it again, and CUDA then gives error 802."
                               : cause,
               "Run `systemctl enable --now nvidia-fabricmanager`. If it stops again, read "
               "/var/log/fabricmanager.log.");
}

// Fabric Manager must run, and have exactly the driver's version. Where NVML knows the fabric, its
// word counts: Fabric Manager may be in a container, or outside a virtual machine.
void CheckFabricManager(const Machine& machine, FindingSet& findings) {
  const probe::Gpus& gpus = machine.gpus();
  const bool nvml_knows = NvmlKnowsFabric(gpus);
  const bool runs = gpus.settings().fabric_manager_runs();
  const bool is_elsewhere = gpus.settings().fabric_manager_in_container() || IsInContainer(machine);
  // With MIG on, a GPU's NVLinks are off.
  const bool needs_none =
      !gpus.gpus().empty() && !Any(gpus.gpus(), [](auto& gpu) { return !gpu.health().mig_mode(); });
  const bool has_own_switches = HasOwnNvswitches(machine);
  if ((!has_own_switches && !nvml_knows) || is_elsewhere || needs_none) return;

  const std::string& module = gpus.driver();
  const std::string& manager = machine.fabric_manager();
  const bool is_ready = nvml_knows && !findings.Has(FindingId::kGpuFabric);
  const std::string cause =
      Format("Without one of the driver's exact version, CUDA gives error 802. {}", kNoRestart);
  const std::string install = Format(
      "Drain the host, install exactly nvidia-fabricmanager {}, and start "
      "nvidia-fabricmanager.service.",
      module);
  // If Fabric Manager was upgraded with the libraries, the same reboot cures both.
  const bool fits = manager == module || manager == VersionOfDriverLibraries(machine);
  if (manager.empty() && !runs && !is_ready) {
    findings.Add(kError, FindingId::kDriverMismatch, kFabricManagerSubject,
                 "this NVSwitch host has no Fabric Manager", cause, install);
  } else if (!manager.empty() && !fits && (runs || !is_ready)) {
    findings.Add(kError, FindingId::kDriverMismatch, kFabricManagerSubject,
                 Format("Fabric Manager is {}, and the driver is {}",
                        manager == "?" ? "another version" : manager, module),
                 cause, install);
  } else if (gpus.has_settings() && !runs && !manager.empty() && (!is_ready || has_own_switches)) {
    ReportStoppedFabricManager(gpus, is_ready, cause, findings);
  }
  for (v1::Finding& finding : *findings.report().mutable_findings()) {
    const bool follows = finding.id() == FindingId::kGpuFabric && finding.subject() == kAllGpus;
    if (follows && (manager.empty() ? !runs : !fits))
      finding.add_caused_by(Name(FindingId::kDriverMismatch));
  }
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
    v1::Finding& finding = findings.Add(
        ErrorIf(any_has_module), FindingId::kDriverReboot, newest.release(),
        Format("the newest kernel, {}, has no NVIDIA module", newest.release()),
        any_has_module
            ? "The next boot starts that kernel, and loses the GPUs."
            : "No installed kernel has one. Unless something else loads the driver, the next boot "
              "loses the GPUs.",
        Format("Before any reboot: {} && dkms autoinstall -k {}",
               InstallCommand({headers}, machine), newest.release()));
    if (any_has_module) finding.mutable_remedy()->set_kind(v1::Remedy::DRIVER);
  }
  if (KernelWithOldInitramfs(machine) != nullptr) {
    findings.Add(kError, FindingId::kDriverReboot, newest.initramfs(),
                 Format("the initramfs {} holds the NVIDIA module {}", newest.initramfs(),
                        newest.initramfs_module()),
                 Format("The next boot loads that one, and the driver's libraries are {}.",
                        VersionOfDriverLibraries(machine)),
                 "Before any reboot: " + HowToRebuild(newest));
  }
  findings.AddSummaryCheck(mark, CheckId::kDriverReboot, "the next boot",
                           "looked for the module of kernel " + newest.release());
}

void CheckDriver(const Machine& machine, const std::optional<std::string>& module_fault,
                 FindingSet& findings) {
  const std::string& driver = machine.gpus().driver();
  const int mark = findings.Mark();
  const uint32_t branch = std::max(MinimumDriverFor(13), Version::Of(driver)[0]);
  const std::string steps = FixOnHost(IsInContainer(machine), DriverUpgradeSteps(branch));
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
    CheckDriverLibraries(machine, findings);
    CheckFabricManager(machine, findings);
  }
  findings.AddSummaryCheck(mark, CheckId::kDriverState, "the driver",
                           "compared the kernel module with the driver's libraries");
}

}  // namespace

void FindDriverFaults(const Machine& machine, const std::optional<std::string>& module_fault,
                      FindingSet& findings) {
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
                     FixOnHost(IsInContainer(machine), DriverUpgradeSteps(lowest)));
    AddDetail(finding, "for", user);
  } else if (branch < DriverReleasedWith(version) && severity == kError) {
    findings.Add(kInfo, FindingId::kDriverOld, "the driver",
                 Format("driver {} is older than CUDA {}", module, version.Text(2)),
                 "That works, but for loading that release's PTX and for its newest calls.",
                 Format("For those, upgrade to {} or later.", DriverReleasedWith(version)));
  }
}

}  // namespace gpuform::agent
