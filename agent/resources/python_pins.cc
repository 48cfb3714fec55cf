// An environment that someone else made, which gpuform only compares with its pins.
#include "agent/doctor/description.h"
#include "agent/host/file_system.h"
#include "agent/resources/python.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

Strings DifferencesFromPins(const v1::Python& spec, const facts::Inventory& found) {
  Strings differences;
  if (found.python() != spec.version())
    differences.push_back(Format("Python {} became {}", spec.version(), found.python()));
  std::map<std::string, std::string> versions;
  for (const facts::Inventory::Package& package : found.packages()) {
    if (package.checkout().empty()) {
      // The first on the path is the one that Python takes.
      if (IsPinnable(package.name(), package.version()))
        versions.emplace(package.name(), VersionToCompare(spec, package));
    } else if (package.checkout().starts_with('/') &&
               !Contains(spec.editable(), package.checkout())) {
      differences.push_back(
          Format("{} is now an editable install of {}", package.name(), package.checkout()));
    }
  }
  for (const v1::Wheel& pin : spec.wheels()) {
    const auto now = versions.extract(pin.name());
    if (now.empty()) {
      differences.push_back(Format("{} {} was removed", pin.name(), pin.version()));
    } else if (now.mapped() != pin.version()) {
      differences.push_back(Format("{} {} became {}", pin.name(), pin.version(), now.mapped()));
    }
  }
  for (const auto& [name, version] : versions)
    differences.push_back(Format("{} {} was added", name, version));
  return differences;
}

}  // namespace

void CompareWithPins(EnvironmentState& environment) {
  const auto found = ListPythonPackages(environment.spec.path(), true);
  if (!found.ok()) {
    environment.differences = {MessageOf(found.status())};
    return;
  }
  environment.differences = DifferencesFromPins(environment.spec, *found);
  for (const std::string& site : found->sites())
    environment.scan.fingerprint += std::to_string(StampOf(site));
}

Status RequireAsFound(const NodePlan& plan, const EnvironmentState& environment) {
  const v1::Python& spec = environment.spec;
  if (plan.snapshot().Owned(spec.path()) != nullptr) {
    return Refused("gpuform built the environment at {}, so it cannot be as found", spec.path())
        .Id(FindingId::kPythonPath)
        .Fix("Take `as_found` out, or roll back to before it was built.");
  }
  // On the live stack a difference is drift, which its check reports.
  const bool is_live = Any(plan.snapshot().live_stack.python(), [&](const v1::Python& live) {
    return live.SerializeAsString() == spec.SerializeAsString();
  });
  if (is_live || environment.differences.empty()) return OkStatus();
  return Refused("{} is not as the playbook found it: {}", spec.path(),
                 JoinSome(environment.differences, 8))
      .Id(FindingId::kPythonPins)
      .Fix("Adopt this host by itself, or take `as_found` out to have the environment built.");
}

}  // namespace gpuform::agent
