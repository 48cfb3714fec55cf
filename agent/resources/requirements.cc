#include "agent/resources/requirements.h"

#include <set>

#include "agent/diagnose/kernel_modules.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/resource.h"
#include "common/cuda_releases.h"
#include "common/file.h"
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

struct DriverFault {
  // The fault in words. Empty if there is none.
  std::string what;
  // The oldest driver branch that meets the stack's needs, such as 580.
  uint32_t branch = 0;
};

DriverFault FindDriverFault(const NodePlan& plan) {
  const std::string& required = plan.stack().requirements().driver();
  const std::string& loaded = plan.snapshot().gpus.driver();
  const Version driver = Version::Of(loaded);
  DriverFault fault = {.branch = required.starts_with('<') ? 0 : FirstBound(required)[0]};
  for (const v1::Toolkit& toolkit : plan.stack().toolkits()) {
    if (toolkit.as_found()) continue;
    const uint32_t lowest = MinimumDriverFor(Version::Of(toolkit.version())[0]);
    fault.branch = std::max(fault.branch, lowest);
    if (!loaded.empty() && driver[0] < lowest) {
      fault.what = Format("driver {} is too old: CUDA {} needs {} or later", loaded,
                          toolkit.version(), lowest);
    }
  }
  if (!fault.what.empty()) return fault;
  if (!required.empty() && loaded.empty()) {
    fault.what = Format("no driver is loaded, and the playbook requires {}", required);
  } else if (!required.empty() && Satisfies(driver, required) != true) {
    fault.what = Format("the driver is {}, and the playbook requires {}", loaded, required);
  } else if (!plan.stack().toolkits().empty()) {
    fault.what = FindKernelModuleFault(plan.snapshot().gpus).value_or("");
  }
  return fault;
}

// Refuses a node that does not meet the requirements, with the steps to fix it.
Status RequireHardware(NodePlan& plan) {
  // A rollback or a repair brings nothing that the node has not run before.
  if (plan.intent().IsRollback() || plan.stack().from_repair()) return OkStatus();
  if (const DriverFault fault = FindDriverFault(plan); !fault.what.empty()) {
    plan.Require(
        Refused("{}", fault.what)
            .Id(FindingId::kDriverOld)
            .Fix("{}", DriverUpgradeSteps(ReadFile(plan.layout().etc + "/os-release").value_or(""),
                                          fault.branch)));
  }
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
  const std::string fault = FindDriverFault(plan).what;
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
