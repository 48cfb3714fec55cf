#include "agent/resources/packages.h"

#include "agent/diagnose/package_names.h"
#include "agent/resources/existing_toolkits.h"
#include "agent/resources/package_step.h"
#include "agent/resources/resource.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

using Verb = PackageOrder::Verb;

// "-12-8" for CUDA 12.8.
std::string PackageSuffix(const std::string& version) {
  return "-" + Join(Split(version, "."), "-");
}

bool IsPackageOfToolkit(const std::string& package, const std::string& version) {
  bool has_nvidia_prefix = false;
  for (const char* start : {"cuda-", "cccl-", "gds-", "nvidia-gds-", "libcu", "libnv", "libnpp"})
    has_nvidia_prefix |= package.starts_with(start);
  return has_nvidia_prefix && !package.starts_with("cuda-compat") && !IsDriverPackage(package) &&
         (package.ends_with(PackageSuffix(version)) ||
          package.ends_with(PackageSuffix(version) + "-config-common"));
}

// NVIDIA's packages write to /usr/local/cuda-X.Y, even if that is a link to a toolkit which the
// package manager does not own.
Status RefuseWritesToOtherToolkits(const NodePlan& plan, const PackageEffects& effects) {
  Strings taken(plan.stack().retired().begin(), plan.stack().retired().end());
  for (const auto& [version, folder] : plan.snapshot().node.trees()) {
    if (ReadLink(plan.layout().Toolkit(version)) == folder) taken.push_back(version);
  }
  for (const ToolkitState& toolkit : plan.state.toolkits) {
    if (!IsPackaged(toolkit)) taken.push_back(toolkit.spec.version());
  }
  for (const std::string& package : KeysOf(effects.installs)) {
    for (const std::string& version : taken) {
      if (!IsPackageOfToolkit(package, version)) continue;
      return Refused(
                 "the package {} would write into {}, which the playbook does not take from "
                 "packages",
                 package, plan.layout().Toolkit(version))
          .Id(FindingId::kToolkitMismatch)
          .Fix(
              "Leave out the package that needs it, or retire CUDA {} and then take it from "
              "`source: apt`.",
              version);
    }
  }
  return OkStatus();
}

Status RequireManager(const NodePlan& plan) {
  if (plan.snapshot().package_manager) return OkStatus();
  return Refused("the stack needs OS packages, and the node has neither apt nor dnf")
      .Id(FindingId::kPackagesState)
      .Fix("Use `source: nvidia` or `pypi`, and leave `packages` out.");
}

Error NotInRepositories(const NodePlan& plan, const Strings& names) {
  return Refused("the node's repositories have no {}", Join(names))
      .Id(FindingId::kPackagesMissing)
      .Fix("{}", HowToFindPackages(plan));
}

std::string ListWithVersions(const std::map<std::string, std::string>& packages) {
  Strings items;
  for (const auto& [name, version] : packages) items.push_back(name + " " + version);
  return Join(items);
}

// Refuses an order that would touch the driver, remove a package unasked, or write into another
// toolkit.
StatusOr<SimulatedOrder> SimulateAndCheck(const NodePlan& plan, const PackageOrder& order) {
  ASSIGN_OR_RETURN(const PackageEffects effects, plan.snapshot().package_manager->Simulate(order));
  const std::string doing = Format("{} {}", order.verb == Verb::kRemove ? "removing" : "installing",
                                   JoinSome(KeysOf(order.packages)));
  Strings driver;
  for (const auto* packages : {&effects.installs, &effects.replaces, &effects.removes}) {
    for (const std::string& name : KeysOf(*packages)) {
      if (IsDriverPackage(name)) driver.push_back(name);
    }
  }
  if (!driver.empty()) {
    return Refused("{} would touch the driver: {}", doing, JoinSome(driver))
        .Id(FindingId::kPackagesDriver)
        .Fix("Only the playbook's `driver` may change that. {}",
             order.verb == Verb::kRemove
                 ? "Removing those packages would take the GPUs from this host, so keep the "
                   "toolkit, or first remove by hand only its own packages."
                 : "Leave out the package that depends on it: `cuda`, "
                   "`cuda-X-Y` and `cuda-runtime-X-Y` all do.");
  }
  Strings unasked = KeysOf(effects.removes);
  std::erase_if(unasked, [&](const std::string& name) {
    return order.verb == Verb::kRemove && order.packages.contains(name);
  });
  if (!unasked.empty()) {
    return Refused("{} would remove {}", doing, JoinSome(unasked, 10))
        .Id(FindingId::kPackagesRemoval)
        .Fix("If that is wanted, remove it by hand first.");
  }
  RETURN_IF_ERROR(RefuseWritesToOtherToolkits(plan, effects));
  return SimulatedOrder{order, effects};
}

// The version among `offered` that belongs to the installed update of the toolkit. Empty if none is
// known. `siblings` are all of the component's packages.
std::string MatchingVersion(const ToolkitState& toolkit, const Component& component,
                            const Strings& siblings,
                            const std::map<std::string, std::string>& installed,
                            const Strings& offered) {
  for (const std::string& sibling : siblings) {
    if (installed.contains(sibling) && Contains(offered, installed.at(sibling)))
      return installed.at(sibling);
  }
  const std::string& release = toolkit.Existing().release;
  if (!release.empty() && release != toolkit.spec.release()) return "";
  for (const v1::Artifact& artifact : toolkit.spec.artifacts()) {
    for (const std::string& version : offered) {
      if (artifact.component() == component.name && version.starts_with(artifact.version() + "-"))
        return version;
    }
  }
  return "";
}

// Records the little that is known of a component before its packages are installed: its name, and
// which of the needed headers it has.
void AddExpectedComponent(const NodePlan& plan, ToolkitState& toolkit, const Component& component) {
  toolkit.from_packages.push_back(component.name);
  if (!toolkit.existing) return;
  stored::Tree::Part& part = toolkit.existing->parts.emplace_back();
  part.mutable_artifact()->set_component(component.name);
  for (const v1::Headers& headers : plan.stack().headers()) {
    for (const std::string& header : headers.need()) {
      if (ComponentWithHeader(header) == &component)
        part.mutable_contents()->add_files()->set_path("include/" + header);
    }
  }
}

Status ObservePackages(NodePlan& plan) {
  for (const std::string& name : plan.stack().packages()) {
    ASSIGN_OR_RETURN(const auto* installed, plan.snapshot().InstalledPackages());
    if (installed->contains(name)) plan.state.packages.installed[name] = installed->at(name);
  }
  return OkStatus();
}

void AddInstallLine(NodePlan& plan, const SimulatedOrder& step,
                    const std::map<std::string, std::string>& installed) {
  Strings what;
  if (!step.effects.installs.empty())
    what.push_back("install " + ListWithVersions(step.effects.installs));
  for (const auto& [name, version] : step.effects.replaces) {
    const std::string was = installed.contains(name) ? installed.at(name) : version;
    what.push_back(was == version ? "reinstall " + name
                                  : Format("replace {} {} by {}", name, was, version));
  }
  for (const auto& [name, user] : plan.state.packages.for_compiling) {
    if (step.order.packages.contains(name)) what.push_back(Format("{} is for {}", name, user));
  }
  plan.AddChange(kPackagesResource,
                 Format("first, with {}, and not undone by a failure or a rollback: {}",
                        plan.snapshot().package_manager->name(), Join(what, "; ")));
}

// Plans the installs: the stack's own packages, and those that its toolkits and compilers need.
Status PlanPackages(NodePlan& plan) {
  const PackagesState& wanted = plan.state.packages;
  if (plan.stack().packages().empty() && wanted.for_toolkits.empty() &&
      wanted.for_compiling.empty())
    return OkStatus();
  RETURN_IF_ERROR(ObservePackages(plan));
  ASSIGN_OR_RETURN(const auto* installed, plan.snapshot().InstalledPackages());

  RETURN_IF_ERROR(RequireManager(plan));
  Strings named(plan.stack().packages().begin(), plan.stack().packages().end());
  std::erase_if(named, [&](const std::string& name) { return installed->contains(name); });
  PackageOrder install;
  PackageOrder reinstall = {Verb::kReinstall};
  if (!named.empty()) {
    for (const std::string& name : named) install.packages[name] = "";
    ASSIGN_OR_RETURN(const auto available, plan.snapshot().package_manager->Available(named));
    std::erase_if(named, [&](const std::string& name) { return available.contains(name); });
    if (!named.empty()) return NotInRepositories(plan, named);
  }
  for (const auto& [name, version] : plan.state.packages.for_toolkits) {
    (installed->contains(name) ? reinstall : install).packages[name] = version;
  }
  const bool is_optional =
      install.packages.empty() && reinstall.packages.empty() && !wanted.must_compile;
  plan.state.packages.installs_are_optional = is_optional;
  for (const std::string& name : KeysOf(wanted.for_compiling)) install.packages.emplace(name, "");
  for (const PackageOrder& order : {install, reinstall}) {
    if (order.packages.empty()) continue;
    const auto step = SimulateAndCheck(plan, order);
    if (!step.ok()) return is_optional ? OkStatus() : step.status();
    plan.state.packages.installs.push_back(*step);
    AddInstallLine(plan, *step, *installed);
  }
  return OkStatus();
}

void CheckPackages(const NodePlan& plan, Checklist& list) {
  for (const std::string& name : plan.stack().packages()) {
    const bool there = plan.state.packages.installed.contains(name);
    list.Add(CheckId::kPackagesInstalled, name, there ? v1::Check::PASS : v1::Check::FAIL,
             there ? "version " + plan.state.packages.installed.at(name) : "it is not installed");
  }
}

}  // namespace

std::string HowToFindPackages(const NodePlan& plan) {
  return Format(
      "Check the name, that the node has a repository with it (for CUDA, NVIDIA's), and that its "
      "lists are fresh ({}).",
      plan.snapshot().UsesRpm() ? "dnf makecache" : "apt-get update");
}

StatusOr<Strings> InstalledToolkitPackages(NodePlan& plan, const std::string& version) {
  ASSIGN_OR_RETURN(const auto* installed, plan.snapshot().InstalledPackages());
  Strings names = KeysOf(*installed);
  std::erase_if(names, [&](const std::string& name) { return !IsPackageOfToolkit(name, version); });
  return names;
}

Status CompleteFromPackages(NodePlan& plan, ToolkitState& toolkit, const Strings& required,
                            const Strings& optional) {
  RETURN_IF_ERROR(RequireManager(plan));
  const std::string& version = toolkit.spec.version();
  Strings wanted = required;
  for (const std::string& name : optional) AddOnce(wanted, name);
  Strings names;
  for (const std::string& name : wanted) {
    for (const std::string& package :
         ToolkitPackages(*FindComponent(name), version, plan.snapshot().UsesRpm()))
      names.push_back(package);
  }
  ASSIGN_OR_RETURN(auto available, plan.snapshot().package_manager->Available(names));
  ASSIGN_OR_RETURN(const auto* installed, plan.snapshot().InstalledPackages());
  for (const std::string& name : wanted) {
    const Component& component = *FindComponent(name);
    const Strings packages = ToolkitPackages(component, version, plan.snapshot().UsesRpm());
    Strings to_get = packages;
    std::erase_if(to_get, [&](const std::string& package) { return installed->contains(package); });
    // If all are installed, someone has deleted their files. A required component is reinstalled.
    if (to_get.empty() && !Contains(required, name)) continue;
    if (to_get.empty()) to_get = packages;
    Strings lacking = to_get;
    std::erase_if(lacking, [&](const std::string& package) { return !available[package].empty(); });
    if (!lacking.empty() && Contains(required, name)) return NotInRepositories(plan, lacking);
    if (!lacking.empty()) continue;
    for (const std::string& package : to_get) {
      plan.state.packages.for_toolkits[package] =
          MatchingVersion(toolkit, ContainingComponent(component, Version::Of(version)[0]),
                          packages, *installed, available[package]);
    }
    AddExpectedComponent(plan, toolkit, component);
  }
  return OkStatus();
}

Status PlanRemoval(NodePlan& plan, const std::string& version, const Strings& packages) {
  PackageOrder order = {Verb::kRemove};
  for (const std::string& name : packages) order.packages[name] = "";
  // These two metapackages depend on the driver. Once they are gone, an unattended upgrade would
  // remove it as unused, unless it is marked to stay.
  if (Contains(packages, "cuda" + PackageSuffix(version)) ||
      Contains(packages, "cuda-runtime" + PackageSuffix(version))) {
    ASSIGN_OR_RETURN(const auto* installed, plan.snapshot().InstalledPackages());
    std::ranges::copy_if(KeysOf(*installed), std::back_inserter(order.keeps), IsDriverPackage);
  }
  ASSIGN_OR_RETURN(const SimulatedOrder step, SimulateAndCheck(plan, order));
  plan.state.packages.removals.push_back(step);
  plan.AddChange(kPackagesResource,
                 Format("last, with {}, and undone only by a rollback to `source: apt`: retire "
                        "CUDA {} by removing {}{}",
                        plan.snapshot().package_manager->name(), version, Join(packages),
                        order.keeps.empty() ? "" : "; the driver's packages are marked to stay"));
  return OkStatus();
}

Resource PackagesResource() {
  return {.observe = ObservePackages,
          .plan = PlanPackages,
          .plans_alone = true,
          .step = PackageStepKind(),
          .check = InAnyPhase<CheckPackages>,
          .phases = {VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
