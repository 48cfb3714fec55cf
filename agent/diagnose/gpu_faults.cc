// Faults of the GPUs: what NVML says of each, and those that the bus has and the driver lacks.
#include "agent/diagnose/faults.h"
#include "agent/diagnose/gpu_health.h"
#include "agent/diagnose/kernel_modules.h"
#include "agent/inspect/gpu_jobs.h"
#include "agent/inspect/gpus.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

using facts::Machine;

constexpr char kHowToRecoverGpu[] =
    "Look for Xid errors in dmesg. Drain the host and power-cycle it; if that recurs, have the GPU "
    "replaced.";

bool IsPassedToVirtualMachine(const Machine::PciDevice& device) {
  return device.driver().starts_with("vfio");
}

// A user or a container may simply be denied some of the GPUs, and a time-out proves nothing.
bool IsFaultToBeUnopenable(const probe::Gpus::Gpu& gpu, const probe::Gpus& gpus) {
  if (gpus.in_container()) return gpu.trouble_reason() == v1::Check::GPU_LOST;
  return gpu.trouble_reason() != v1::Check::ACCESS_DENIED &&
         gpu.trouble_reason() != v1::Check::NO_ANSWER;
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

// Reports the GPUs that only the bus shows. Returns whether there are any.
bool FindGpusMissingFromDriver(const Machine& machine, FindingSet& findings) {
  const probe::Gpus& gpus = machine.gpus();
  std::string nvml_says;
  for (const probe::Gpus::Gpu& gpu : gpus.lost()) {
    if (gpu.bus_id().empty()) nvml_says = Format("NVML says: {}.", gpu.trouble());
  }
  bool found = false;
  for (const Machine::PciDevice& device : machine.pci_gpus()) {
    if (!IsMissingFromDriver(device, machine)) continue;
    found = true;
    findings.Add(kError, FindingId::kGpuHealth, device.bus_id(),
                 Format("the GPU at {} {}", device.bus_id(),
                        device.fallen() ? "has fallen off the bus" : "cannot be opened"),
                 Trim(Format("The bus has {}, and the driver offers {}. {}",
                             Count(machine.pci_gpus_size(), "GPU"), gpus.gpus_size(), nvml_says)),
                 kHowToRecoverGpu);
  }
  return found;
}

void FindLostGpus(const probe::Gpus& gpus, FindingSet& findings) {
  for (const probe::Gpus::Gpu& gpu : gpus.lost()) {
    if (!IsFaultToBeUnopenable(gpu, gpus)) continue;
    const bool has_bus_id = !gpu.bus_id().empty();
    findings.Add(kError, FindingId::kGpuHealth, has_bus_id ? gpu.bus_id() : gpu.name(),
                 (has_bus_id ? "the GPU at " + gpu.bus_id() : gpu.name()) + " cannot be opened",
                 Format("The reason given: {}.", gpu.trouble()),
                 FixOnHost(gpus.in_container(), kHowToRecoverGpu));
  }
}

// No summary here has a count in it, so that a fault is the same finding before and after a change.
void FindFaultsOfGpu(const probe::Gpus::Gpu& gpu, bool is_in_container, FindingSet& findings) {
  const v1::GpuHealth& health = gpu.health();
  const auto add = [&](Severity severity, const char* what, const std::string& cause,
                       const std::string& fix) {
    findings.Add(severity, FindingId::kGpuHealth, gpu.bus_id(),
                 Format("the GPU at {} {}", gpu.bus_id(), what), cause,
                 FixOnHost(is_in_container, fix));
  };
  const std::string reset = Format("Drain it and reset it (nvidia-smi -r -i {}).", gpu.bus_id());
  if (health.recovery() == v1::GpuHealth::REBOOT) {
    add(kError, "needs a reboot of its host", "The driver asks for that after a fault.",
        "Drain the host and reboot it.");
  } else if (health.recovery() == v1::GpuHealth::OTHER) {
    add(kError, "awaits a recovery action", "The driver asks for one after a fault.",
        "Drain the host, and do what `nvidia-smi -q` gives as the GPU Recovery Action.");
  } else if (AwaitsRecovery(health)) {
    add(kError, "must be reset", "The driver asks for that after a fault.", reset);
  }
  if (health.uncorrected_errors() > 0) {
    add(kError, "has uncorrected ECC errors",
        Format("{} since the driver was loaded. Its results cannot be trusted.",
               health.uncorrected_errors()),
        reset + " If they come back, have it replaced.");
  }
  if (health.remap_failed()) {
    add(kError, "could not remap a bad row of its memory",
        Format("It has remapped {} before.", Count(health.remapped_rows(), "row")),
        "Drain the host, and have the GPU replaced.");
  } else if (health.remap_pending()) {
    add(kWarning, "has a bad row of memory to remap", "It does that at its next reset.", reset);
  }
}

// Behind NVSwitches, all GPUs have the same number of links.
void FindLinksThatAreDown(const probe::Gpus& gpus, FindingSet& findings) {
  uint32_t most = 0;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) most = std::max(most, gpu.health().nvlinks());
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    const v1::GpuHealth& health = gpu.health();
    if (health.fabric() != v1::GpuHealth::READY || health.mig_mode() || !health.has_nvlinks() ||
        health.nvlinks() == most)
      continue;
    findings.Add(kWarning, FindingId::kGpuHealth, gpu.bus_id(),
                 Format("the GPU at {} has NVLinks that are down", gpu.bus_id()),
                 Format("{} are up, and other GPUs have {}. Work across the GPUs is slower for it.",
                        health.nvlinks(), most),
                 FixOnHost(gpus.in_container(),
                           "See `nvidia-smi nvlink -s`. Drain the host and power-cycle it."));
  }
}

// Empty if the GPU has joined the fabric, or needs none.
std::string FabricTroubleOf(const probe::Gpus::Gpu& gpu) {
  const v1::GpuHealth::Fabric state = gpu.health().fabric();
  if (gpu.health().mig_mode()) return "";
  if (state == v1::GpuHealth::NOT_STARTED) return "has not started";
  if (state == v1::GpuHealth::IN_PROGRESS) return "is still in progress";
  return state == v1::GpuHealth::FAILED ? Format("failed with error {}", gpu.fabric_status()) : "";
}

void FindGpusOutsideFabric(const probe::Gpus& gpus, FindingSet& findings) {
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    const std::string trouble = FabricTroubleOf(gpu);
    if (trouble.empty()) continue;
    v1::Finding& finding = findings.Add(
        kError, FindingId::kGpuFabric, kAllGpus, "GPUs have not joined the NVSwitch fabric",
        Format("NVML says that their registration {}. Until it is complete, CUDA gives error 802.",
               trouble),
        FixOnHost(
            gpus.in_container(),
            "Fabric Manager must run, in the driver's exact version: see `systemctl status "
            "nvidia-fabricmanager`. From B200 on, it also needs nvlsm and the module ib_umad. "
            "Just after a boot, give it a few minutes."));
    AddDetail(finding, "gpu", gpu.bus_id());
  }
}

// Adds the unknown check gpu.nvml if NVML has left anything open. Returns whether it has.
bool ReportUnansweredNvml(const probe::Gpus& gpus, FindingSet& findings) {
  Strings unanswered(gpus.unanswered().begin(), gpus.unanswered().end());
  for (const probe::Gpus::Gpu& gpu : gpus.lost()) {
    const bool is_silent = gpu.trouble_reason() == v1::Check::NO_ANSWER;
    if (is_silent || (!gpus.in_container() && !IsFaultToBeUnopenable(gpu, gpus)))
      unanswered.push_back(Format("{}: {}", gpu.name(), gpu.trouble()));
  }
  // Without a driver that fits it, NVML cannot work, and another finding says so.
  const bool is_explained = gpus.nvml_reason() == v1::Check::DRIVER_VERSIONS_DIFFER ||
                            (gpus.driver().empty() && gpus.nvml_reason() != v1::Check::NO_ANSWER);
  if (!gpus.nvml_error().empty() && !is_explained) unanswered.push_back(gpus.nvml_error());
  if (unanswered.empty()) return false;
  findings.AddCheck(CheckId::kGpuNvml, kAllGpus, v1::Check::UNKNOWN, JoinSome(unanswered),
                    gpus.was_denied() ? v1::Check::ACCESS_DENIED : gpus.nvml_reason());
  return true;
}

void ListGpusInReport(const probe::Gpus& gpus, v1::Report& report) {
  const auto add = [&](const probe::Gpus::Gpu& gpu) -> v1::GpuHealth& {
    v1::GpuHealth& health = *report.add_gpus() = gpu.health();
    health.set_bus_id(gpu.bus_id());
    health.set_model(gpu.name());
    return health;
  };
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    v1::GpuHealth& health = add(gpu);
    if (IsFromNvml(gpus)) health.set_lost(false);
  }
  for (const probe::Gpus::Gpu& gpu : gpus.lost()) {
    if (IsFaultToBeUnopenable(gpu, gpus)) add(gpu).set_lost(true);
  }
  std::ranges::stable_sort(*report.mutable_gpus(), {}, &v1::GpuHealth::bus_id);
  *report.mutable_xids() = gpus.log().xids();
}

void CheckGpuCount(const Machine& machine, const std::string& required, FindingSet& findings) {
  const auto& gpus = machine.gpus().gpus();
  if (required.empty() || Satisfies(Version::Of(std::to_string(gpus.size())), required) == true)
    return;
  Strings bus_ids;
  for (const probe::Gpus::Gpu& gpu : gpus) bus_ids.push_back(gpu.bus_id());
  findings.Add(
      kError, FindingId::kGpuHealth, kAllGpus,
      Format("the playbook requires {} GPUs, and the host has {}", required, gpus.size()),
      gpus.empty() ? "" : "Those that are there: " + Join(bus_ids),
      FixOnHost(
          !machine.container().empty(),
          "Compare with lspci on a host of the same kind, and look for Xid errors in dmesg."));
}

// The compute capabilities that are known without NVML: those that were assumed, and the bus's.
std::vector<uint32_t> CapabilitiesBesideNvml(const Machine& machine) {
  std::vector<uint32_t> known(machine.capabilities().begin(), machine.capabilities().end());
  for (const Machine::PciDevice& device : machine.pci_gpus()) known.push_back(device.capability());
  return known;
}

}  // namespace

std::string FixOnHost(bool is_in_container, const std::string& fix) {
  return is_in_container ? "This is a container, so the fix belongs on its host.\n" + fix : fix;
}

bool NvmlKnowsFabric(const probe::Gpus& gpus) {
  return Any(gpus.gpus(), [](const probe::Gpus::Gpu& gpu) {
    return gpu.health().fabric() != v1::GpuHealth::FABRIC_UNSPECIFIED;
  });
}

void FindHealthFaults(const probe::Gpus& gpus, int mark, FindingSet& findings) {
  FindLostGpus(gpus, findings);
  for (const probe::Gpus::Gpu& gpu : gpus.gpus())
    FindFaultsOfGpu(gpu, gpus.in_container(), findings);
  FindLinksThatAreDown(gpus, findings);
  FindGpusOutsideFabric(gpus, findings);
  const bool has_gaps = ReportUnansweredNvml(gpus, findings);
  v1::Check::Result result = IsFromNvml(gpus) && !has_gaps ? v1::Check::PASS : v1::Check::SKIPPED;
  if (findings.HasError(mark)) result = v1::Check::FAIL;
  findings.AddCheck(CheckId::kGpuHealth, kAllGpus, result,
                    Format("{}{}; {}", has_gaps ? "not all is known of " : "", DescribeGpus(gpus),
                           gpus.driver().empty() ? "no driver" : "driver " + gpus.driver()));
  FindXids(gpus, findings);
  ListGpusInReport(gpus, findings.report());
}

void FindGpuFaults(const Machine& machine, const std::string& required_gpus, FindingSet& findings) {
  probe::Gpus gpus = machine.gpus();
  gpus.set_in_container(!machine.container().empty());
  const int mark = findings.Mark();
  CheckGpuCount(machine, required_gpus, findings);
  const bool has_gpu_on_bus = machine.container().empty() &&
                              !std::ranges::all_of(machine.pci_gpus(), IsPassedToVirtualMachine);
  if (!has_gpu_on_bus && gpus.driver().empty() && gpus.lost().empty()) {
    findings.AddCheck(CheckId::kGpuHealth, kAllGpus,
                      findings.HasError(mark) ? v1::Check::FAIL : v1::Check::SKIPPED,
                      "no NVIDIA device");
    return;
  }
  const std::optional<std::string> module_fault =
      FindKernelModuleFault(gpus, CapabilitiesBesideNvml(machine));
  auto& lost = *gpus.mutable_lost();
  if (module_fault) {
    // With the wrong modules no GPU can be opened, and that is not the hardware's fault.
    lost.Clear();
  } else if (FindGpusMissingFromDriver(machine, findings)) {
    // The bus has named these.
    lost.erase(
        std::remove_if(lost.begin(), lost.end(), [](auto& gpu) { return gpu.bus_id().empty(); }),
        lost.end());
  }
  FindHealthFaults(gpus, mark, findings);
  FindSettingFaults(gpus, findings);
  FindDriverFaults(machine, module_fault, findings);
}

}  // namespace gpuform::agent
