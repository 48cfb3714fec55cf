#include "agent/resources/requirements.h"

#include <set>

#include "agent/inspect/gpus.h"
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

void CheckGpus(const Draft& draft, Checklist& list) {
  const std::string& count = draft.stack.requirements().gpu_count();
  const std::string& capability = draft.stack.requirements().compute_capability();
  if (count.empty() && capability.empty()) return;
  const auto& gpus = draft.gpus.gpus();
  // With only a capability, a host that has no GPU is being prepared for one.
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
  list.Add("requires.gpus", "the GPUs", result, wanted + DescribeGpus(draft.gpus));
}

struct DriverFault {
  // Empty if there is none.
  std::string what;
  // The lowest branch that would do.
  uint32_t branch = 0;
};

DriverFault FindDriverFault(const Draft& draft) {
  const std::string& required = draft.stack.requirements().driver();
  const std::string& loaded = draft.gpus.driver();
  const Version driver = Version::Of(loaded);
  DriverFault fault = {.branch = required.starts_with('<') ? 0 : FirstBound(required)[0]};
  for (const v1::Toolkit& toolkit : draft.stack.toolkits()) {
    if (toolkit.as_found()) continue;
    const uint32_t lowest = LowestDriver(Version::Of(toolkit.version())[0]);
    fault.branch = std::max(fault.branch, lowest);
    if (!loaded.empty() && driver[0] < lowest) {
      fault.what = Format("driver {} is too old: CUDA {} needs {} or later", loaded,
                          toolkit.version(), lowest);
    }
  }
  if (!fault.what.empty()) return fault;
  const bool blackwell =
      std::any_of(draft.gpus.gpus().begin(), draft.gpus.gpus().end(),
                  [](const auto& gpu) { return gpu.capability() >= kFirstBlackwell; });
  if (!required.empty() && loaded.empty()) {
    fault.what = Format("no driver is loaded, and the playbook requires {}", required);
  } else if (!required.empty() && Satisfies(driver, required) != true) {
    fault.what = Format("the driver is {}, and the playbook requires {}", loaded, required);
  } else if (blackwell && draft.gpus.proprietary_modules() && !draft.stack.toolkits().empty()) {
    fault.what = Format(
        "driver {} has the proprietary kernel modules, and Blackwell works only with the open ones",
        loaded);
  }
  return fault;
}

}  // namespace

Status RequireHardware(const Draft& draft) {
  if (const DriverFault fault = FindDriverFault(draft); !fault.what.empty()) {
    return Refused("{}", fault.what)
        .Id("driver.old")
        .Fix("{}", DriverUpgradeSteps(ReadFile(draft.layout.etc + "/os-release").value_or(""),
                                      fault.branch));
  }
  Checklist list;
  CheckGpus(draft, list);
  for (const v1::Check& check : list.settled) {
    if (check.result() == v1::Check::PASS || check.result() == v1::Check::SKIPPED) continue;
    return Refused("{}", check.evidence())
        .Id("gpu.health")
        .Fix(
            "Check the node with nvidia-smi. If it is meant to differ, give it its own `requires` "
            "through a variable.");
  }
  return OkStatus();
}

void CheckRequirements(const Draft& draft, Checklist& list) {
  CheckGpus(draft, list);
  const std::string fault = FindDriverFault(draft).what;
  if (fault.empty() && (draft.gpus.driver().empty() || draft.stack.name().empty())) return;
  list.Add("requires.driver", "the driver", fault.empty() ? v1::Check::PASS : v1::Check::FAIL,
           fault.empty() ? Format("{}, by {}", draft.gpus.driver(), draft.gpus.source()) : fault);
}

std::vector<uint32_t> TargetCapabilities(const Draft& draft) {
  std::set<uint32_t> capabilities;
  for (const probe::Gpus::Gpu& gpu : draft.gpus.gpus()) capabilities.insert(gpu.capability());
  capabilities.erase(0);
  const Version required = FirstBound(draft.stack.requirements().compute_capability());
  if (capabilities.empty() && required.size() > 0)
    capabilities.insert(required[0] * 10 + required[1]);
  return {capabilities.begin(), capabilities.end()};
}

}  // namespace gpuform::agent
