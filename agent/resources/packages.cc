#include "agent/resources/packages.h"

#include "agent/diagnose/package_names.h"
#include "agent/resources/existing.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

using Verb = PackageOrder::Verb;

std::string Suffix(const std::string& version) { return "-" + Join(Split(version, "."), "-"); }

bool BelongsTo(const std::string& package, const std::string& version) {
  bool nvidias = false;
  for (const char* start : {"cuda-", "cccl-", "gds-", "nvidia-gds-", "libcu", "libnv", "libnpp"})
    nvidias |= package.starts_with(start);
  return nvidias && !package.starts_with("cuda-compat") && !IsDriverPackage(package) &&
         (package.ends_with(Suffix(version)) ||
          package.ends_with(Suffix(version) + "-config-common"));
}

// A package would write through /usr/local/cuda-X.Y into a toolkit that is not the package
// manager's.
Status RequireOwnFolders(const Draft& draft, const PackageEffects& effects) {
  Strings taken(draft.stack.retired().begin(), draft.stack.retired().end());
  for (const auto& [version, folder] : draft.node.trees()) {
    if (ReadLink(draft.layout.Toolkit(version)) == folder) taken.push_back(version);
  }
  for (const ToolkitDraft& toolkit : draft.toolkits) {
    if (!IsPackaged(toolkit)) taken.push_back(toolkit.spec.version());
  }
  for (const std::string& package : KeysOf(effects.installs)) {
    for (const std::string& version : taken) {
      if (!BelongsTo(package, version)) continue;
      return Refused("the package {} would write into {}, which the playbook manages otherwise",
                     package, draft.layout.Toolkit(version))
          .Id("toolkit.mismatch")
          .Fix(
              "Leave out the package that needs it, or retire CUDA {} and then take it from "
              "`source: apt`.",
              version);
    }
  }
  return OkStatus();
}

Status RequireManager(const Draft& draft) {
  if (draft.package_manager) return OkStatus();
  return Refused("the stack needs OS packages, and the node has neither apt nor dnf")
      .Id("packages.state")
      .Fix("Use `source: nvidia` or `pypi`, and leave `packages` out.");
}

Error NotOffered(const Draft& draft, const Strings& names) {
  return Refused("the node's repositories have no {}", Join(names))
      .Id("packages.missing")
      .Fix(
          "Check the name, that the node has a repository with it (for CUDA, NVIDIA's), and that "
          "its lists are fresh ({}).",
          draft.package_manager->name() == "apt" ? "apt-get update" : "dnf makecache");
}

std::string Listed(const std::map<std::string, std::string>& packages) {
  Strings items;
  for (const auto& [name, version] : packages) items.push_back(name + " " + version);
  return Join(items);
}

StatusOr<PackageStep> Simulate(const Draft& draft, const PackageOrder& order) {
  ASSIGN_OR_RETURN(const PackageEffects effects, draft.package_manager->Simulate(order));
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
        .Id("packages.driver")
        .Fix("gpuform never changes a driver. {}",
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
        .Id("packages.removal")
        .Fix("If that is wanted, remove it by hand first.");
  }
  RETURN_IF_ERROR(RequireOwnFolders(draft, effects));
  return PackageStep{order, effects};
}

// The version that keeps a package in step with the update that is there. Empty if none is known.
std::string MatchingVersion(const ToolkitDraft& toolkit, const Component& component,
                            const Strings& siblings,
                            const std::map<std::string, std::string>& installed,
                            const Strings& offered) {
  for (const std::string& sibling : siblings) {
    if (installed.contains(sibling) && Contains(offered, installed.at(sibling)))
      return installed.at(sibling);
  }
  const std::string& release = toolkit.existing->release;
  if (!release.empty() && release != toolkit.spec.release()) return "";
  for (const v1::Artifact& artifact : toolkit.spec.artifacts()) {
    for (const std::string& version : offered) {
      if (artifact.component() == component.name && version.starts_with(artifact.version() + "-"))
        return version;
    }
  }
  return "";
}

// All that can be said of a component before its packages are installed.
void AddOutline(const Draft& draft, ToolkitDraft& toolkit, const Component& component) {
  toolkit.from_packages.push_back(component.name);
  stored::Tree::Part& part = toolkit.existing->parts.emplace_back();
  part.mutable_artifact()->set_component(component.name);
  for (const v1::Headers& headers : draft.stack.headers()) {
    for (const std::string& header : headers.need()) {
      if (ComponentWithHeader(header) == &component)
        part.mutable_contents()->add_files()->set_path("include/" + header);
    }
  }
}

}  // namespace

Strings PackagesOf(const Draft& draft, const Component& component, const std::string& version) {
  const bool rpm = draft.package_manager && draft.package_manager->name() == "dnf";
  return ToolkitPackages(component, version, rpm);
}

StatusOr<Strings> InstalledToolkitPackages(Draft& draft, const std::string& version) {
  ASSIGN_OR_RETURN(const auto* installed, draft.InstalledPackages());
  Strings names = KeysOf(*installed);
  std::erase_if(names, [&](const std::string& name) { return !BelongsTo(name, version); });
  return names;
}

Status CompleteFromPackages(Draft& draft, ToolkitDraft& toolkit, const Strings& required,
                            const Strings& optional) {
  RETURN_IF_ERROR(RequireManager(draft));
  const std::string& version = toolkit.spec.version();
  Strings wanted = required;
  for (const std::string& name : optional) AddOnce(wanted, name);
  Strings names;
  for (const std::string& name : wanted) {
    for (const std::string& package : PackagesOf(draft, *FindComponent(name), version))
      names.push_back(package);
  }
  ASSIGN_OR_RETURN(auto available, draft.package_manager->Available(names));
  ASSIGN_OR_RETURN(const auto* installed, draft.InstalledPackages());
  for (const std::string& name : wanted) {
    const Component& component = *FindComponent(name);
    const Strings packages = PackagesOf(draft, component, version);
    Strings to_get = packages;
    std::erase_if(to_get, [&](const std::string& package) { return installed->contains(package); });
    // If all are installed, their files have been deleted.
    if (to_get.empty() && !Contains(required, name)) continue;
    if (to_get.empty()) to_get = packages;
    Strings lacking = to_get;
    std::erase_if(lacking, [&](const std::string& package) { return !available[package].empty(); });
    if (!lacking.empty() && Contains(required, name)) return NotOffered(draft, lacking);
    if (!lacking.empty()) continue;
    for (const std::string& package : to_get) {
      draft.toolkit_packages[package] =
          MatchingVersion(toolkit, HolderOf(component, Version::Of(version)[0]), packages,
                          *installed, available[package]);
    }
    AddOutline(draft, toolkit, component);
  }
  return OkStatus();
}

Status PlanPackages(Draft& draft) {
  if (draft.stack.packages().empty() && draft.toolkit_packages.empty()) return OkStatus();
  ASSIGN_OR_RETURN(const auto* installed, draft.InstalledPackages());
  if (draft.purpose == Draft::Purpose::kVerify) return OkStatus();
  RETURN_IF_ERROR(RequireManager(draft));
  Strings named(draft.stack.packages().begin(), draft.stack.packages().end());
  std::erase_if(named, [&](const std::string& name) { return installed->contains(name); });
  PackageOrder install;
  PackageOrder reinstall = {Verb::kReinstall};
  if (!named.empty()) {
    for (const std::string& name : named) install.packages[name] = "";
    ASSIGN_OR_RETURN(const auto available, draft.package_manager->Available(named));
    std::erase_if(named, [&](const std::string& name) { return available.contains(name); });
    if (!named.empty()) return NotOffered(draft, named);
  }
  for (const auto& [name, version] : draft.toolkit_packages) {
    (installed->contains(name) ? reinstall : install).packages[name] = version;
  }
  for (const PackageOrder& order : {install, reinstall}) {
    if (order.packages.empty()) continue;
    ASSIGN_OR_RETURN(const PackageStep step, Simulate(draft, order));
    draft.installs.push_back(step);
    Strings what;
    if (!step.effects.installs.empty()) what.push_back("install " + Listed(step.effects.installs));
    for (const auto& [name, version] : step.effects.replaces) {
      const std::string was = installed->contains(name) ? installed->at(name) : version;
      what.push_back(was == version ? "reinstall " + name
                                    : Format("replace {} {} by {}", name, was, version));
    }
    draft.AddChange("packages",
                    Format("first, with {}, and not undone by a failure or a rollback: {}",
                           draft.package_manager->name(), Join(what, "; ")));
  }
  return OkStatus();
}

Status PlanRemoval(Draft& draft, const std::string& version, const Strings& packages) {
  PackageOrder order = {Verb::kRemove};
  for (const std::string& name : packages) order.packages[name] = "";
  // These two bring the driver, and without them an unattended upgrade would remove it as unused.
  if (Contains(packages, "cuda" + Suffix(version)) ||
      Contains(packages, "cuda-runtime" + Suffix(version))) {
    ASSIGN_OR_RETURN(const auto* installed, draft.InstalledPackages());
    std::ranges::copy_if(KeysOf(*installed), std::back_inserter(order.keeps), IsDriverPackage);
  }
  ASSIGN_OR_RETURN(const PackageStep step, Simulate(draft, order));
  draft.removals.push_back(step);
  draft.AddChange(
      "packages",
      Format("last, with {}, and not undone by a rollback: retire CUDA {} by removing {}{}",
             draft.package_manager->name(), version, Join(packages),
             order.keeps.empty() ? "" : "; the driver's packages are marked to stay"));
  return OkStatus();
}

void CheckPackages(const Draft& draft, Checklist& list) {
  for (const std::string& name : draft.stack.packages()) {
    const bool there = draft.installed_packages->contains(name);
    list.Add("packages.installed", name, there ? v1::Check::PASS : v1::Check::FAIL,
             there ? "version " + draft.installed_packages->at(name) : "it is not installed");
  }
}

}  // namespace gpuform::agent
