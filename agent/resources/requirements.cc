#include "agent/resources/requirements.h"

#include <set>

#include "agent/diagnose/kernel_modules.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/resource.h"
#include "common/cuda_releases.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The first number in a constraint: its lower bound, as people write them.
Version FirstBound(const std::string& constraint) {
  const Strings numbers = Split(constraint, "<>=!, ");
  return numbers.empty() ? Version() : Version::Of(numbers[0]);
}

void CheckGpus(const NodePlan& plan, Checklist& list) {
  const std::string& count = plan.stack().requirements().gpu_count();
  const std::string& capability = plan.stack().requirements().compute_capability();
  if (count.empty() && capability.empty()) return;
  const auto& gpus = plan.snapshot().gpus.gpus();
  // If only a capability is required, a host without GPUs is taken to be an image that is being
  // prepared.
  v1::Check::Result result = gpus.empty() && count.empty() ? v1::Check::SKIPPED : v1::Check::PASS;
  std::string wanted;
  for (const probe::Gpus::Gpu& gpu : gpus) {
    if (capability.empty() ||
        Satisfies(Version::Of(CapabilityText(gpu.capability())), capability) == true)
      continue;
    if (result != v1::Check::FAIL)
      result = gpu.capability() == 0 ? v1::Check::UNKNOWN : v1::Check::FAIL;
    wanted = Format("compute capability {} is required, and the node has ", capability);
  }
  if (!count.empty() && Satisfies(Version::Of(std::to_string(gpus.size())), count) != true) {
    result = v1::Check::FAIL;
    wanted = Format("{} GPUs are required, and the node has ", count);
  }
  list.Add(CheckId::kRequiresGpus, "the GPUs", result, wanted + DescribeGpus(plan.snapshot().gpus));
}

// The driver that a stack's needs are judged by.
struct JudgedDriver {
  // Its kernel module's version. Empty if there is none.
  std::string module;
  // The playbook's `driver` installs it, so the loaded one does not count.
  bool is_planned = false;
};

bool InstallsDriver(const v1::Stack& stack) {
  return stack.has_driver() && stack.driver().source() == v1::Driver::PACKAGES;
}

// The driver's fault in words. Empty if there is none.
std::string FindDriverFault(const NodePlan& plan, const JudgedDriver& driver) {
  const std::string& required = plan.stack().requirements().driver();
  const Version module = Version::Of(driver.module);
  // Forward-compatibility libraries run the toolkits of their own branch.
  const bool has_compat = plan.stack().driver().source() == v1::Driver::COMPAT;
  const std::string& library = has_compat ? plan.stack().driver().version() : driver.module;
  const char* whose = driver.is_planned || has_compat ? "the playbook's " : "";
  std::string fault;
  for (const v1::Toolkit& toolkit : plan.stack().toolkits()) {
    const uint32_t lowest = MinimumDriverFor(Version::Of(toolkit.version())[0]);
    if (toolkit.as_found() || library.empty() || Version::Of(library)[0] >= lowest) continue;
    fault = Format("{}driver {} is too old: CUDA {} needs {} or later", whose, library,
                   toolkit.version(), lowest);
  }
  if (!fault.empty()) return fault;
  if (!required.empty() && driver.module.empty()) {
    return Format("no driver is loaded, and the playbook requires {}", required);
  }
  if (!required.empty() && Satisfies(module, required) != true) {
    return Format("the driver {} {}, and the playbook requires {}",
                  driver.is_planned ? "would be" : "is", driver.module, required);
  }
  if (driver.is_planned || plan.stack().toolkits().empty()) return "";
  return FindKernelModuleFault(plan.snapshot().gpus).value_or("");
}

// What to do about a fault that FindDriverFault has found.
std::string DriverFaultFix(const NodePlan& plan) {
  if (plan.stack().has_driver()) {
    return "Give `driver` a version and a source that meet the toolkits' needs and `requires`. "
           "`requires` is about the kernel's module, which `source: compat` does not change.";
  }
  // The oldest branch that meets the stack's needs.
  const std::string& required = plan.stack().requirements().driver();
  uint32_t branch = required.starts_with('<') ? 0 : FirstBound(required)[0];
  if (required.empty()) branch = Version::Of(plan.snapshot().gpus.driver())[0];
  for (const v1::Toolkit& toolkit : plan.stack().toolkits()) {
    if (!toolkit.as_found())
      branch = std::max(branch, MinimumDriverFor(Version::Of(toolkit.version())[0]));
  }
  if (branch == 0) return "Give the playbook's stack a `driver` that meets `requires`.";
  return DriverUpgradeSteps(branch);
}

// Refuses a node that does not meet the requirements, with the steps to fix it.
Status RequireHardware(NodePlan& plan) {
  // A rollback or a repair brings nothing that the node has not run before.
  if (plan.intent().IsRollback() || plan.stack().from_repair()) return OkStatus();
  JudgedDriver driver = {plan.snapshot().gpus.driver()};
  if (InstallsDriver(plan.stack())) driver = {plan.stack().driver().version(), true};
  // A branch is judged once the controller has pinned its full version, and asks again.
  const bool awaits_pin = driver.is_planned && driver.module.empty();
  if (const std::string fault = awaits_pin ? "" : FindDriverFault(plan, driver); !fault.empty()) {
    plan.Require(Refused("{}", fault).Id(FindingId::kDriverOld).Fix("{}", DriverFaultFix(plan)));
  }
  // Without a driver the GPUs cannot be asked, so they are checked once the planned one is loaded.
  if (driver.is_planned && plan.snapshot().gpus.driver().empty()) return OkStatus();
  Checklist list;
  CheckGpus(plan, list);
  for (const v1::Check& check : list.settled) {
    if (check.result() == v1::Check::PASS || check.result() == v1::Check::SKIPPED) continue;
    return Refused("{}", check.evidence())
        .Id(FindingId::kGpuHealth)
        .Fix(
            "Check the node with nvidia-smi. If it is meant to differ, give it its own `requires` "
            "through a variable.");
  }
  return OkStatus();
}

void CheckRequirements(const NodePlan& plan, Checklist& list) {
  CheckGpus(plan, list);
  const std::string fault = FindDriverFault(plan, {plan.snapshot().gpus.driver()});
  if (fault.empty() && (plan.snapshot().gpus.driver().empty() || plan.stack().name().empty()))
    return;
  list.Add(CheckId::kRequiresDriver, "the driver",
           fault.empty() ? v1::Check::PASS : v1::Check::FAIL,
           fault.empty()
               ? Format("{}, by {}", plan.snapshot().gpus.driver(), plan.snapshot().gpus.source())
               : fault);
}

}  // namespace

std::vector<uint32_t> TargetCapabilities(const NodePlan& plan) {
  std::set<uint32_t> capabilities;
  for (const probe::Gpus::Gpu& gpu : plan.snapshot().gpus.gpus())
    capabilities.insert(gpu.capability());
  capabilities.erase(0);
  const Version required = FirstBound(plan.stack().requirements().compute_capability());
  if (capabilities.empty() && required.size() > 0)
    capabilities.insert(required[0] * 10 + required[1]);
  return {capabilities.begin(), capabilities.end()};
}

Resource RequirementsResource() {
  return {.plan = RequireHardware,
          .plans_alone = true,
          .check = InAnyPhase<CheckRequirements>,
          .phases = {VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
