#include "agent/drift/watch_targets.h"

#include "agent/drift/drift_history.h"
#include "agent/host/systemd.h"
#include "agent/inspect/loader_config.h"
#include "agent/inspect/settings.h"
#include "agent/resources/node_plan.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using watch::Target;

// Values for Target.names_only and Target.is_certain.
constexpr bool kNamesOnly = true;
constexpr bool kAlwaysDrift = true;

// The entries of `folder` that match a shell pattern.
Target WatchNames(const std::string& folder, const Strings& patterns, bool names_only = false) {
  Target target;
  target.set_folder(folder);
  target.mutable_names()->Assign(patterns.begin(), patterns.end());
  target.set_names_only(names_only);
  return target;
}

// One path. Its name is escaped, so that it is not taken for a pattern.
Target WatchPath(const std::string& path, bool names_only = false) {
  std::string pattern;
  for (const char c : BaseName(path))
    pattern += StrContains("*?[\\", {&c, 1}) ? Format("\\{}", c) : Format("{}", c);
  return WatchNames(Parent(path), {pattern}, names_only);
}

// Everything below `folder`, at any depth.
Target WatchTree(const std::string& folder) { return WatchNames(folder, {}); }

void AddUnitTargets(const NodePlan& plan, const ServiceState& service,
                    std::vector<Target>& targets) {
  const std::string& unit = service.spec.unit();
  for (const std::string& folder : {plan.layout().etc, plan.layout().root + "/run"}) {
    targets.push_back(WatchPath(Format("{}/systemd/system/{}", folder, unit)));
    targets.push_back(WatchNames(Format("{}/systemd/system/{}.d", folder, unit), {"*.conf"}));
  }
  if (service.subject.unit().has_file())
    targets.push_back(WatchPath(service.subject.unit().file()));
  // The links that start the unit at boot.
  for (const char* pattern : {"*.wants", "*.requires"}) {
    for (const std::string& folder :
         Glob(Format("{}/systemd/system/{}", plan.layout().etc, pattern)))
      targets.push_back(WatchPath(folder + "/" + unit, kNamesOnly));
  }
  // A libcuda.so on the unit's LD_LIBRARY_PATH would be loaded in place of the driver's.
  for (const std::string& folder :
       Split(ValueOf(service.subject.environment(), "LD_LIBRARY_PATH"), ":")) {
    if (folder.starts_with('/')) targets.push_back(WatchNames(folder, {"libcuda.so*"}));
  }
  // The files of variables and wrapper scripts that it takes settings from. An origin is FILE:LINE.
  Strings files;
  for (const facts::Setting& setting : service.subject.environment()) {
    if (setting.origin().starts_with('/'))
      AddOnce(files, setting.origin().substr(0, setting.origin().rfind(':')));
  }
  for (const std::string& file : files) targets.push_back(WatchPath(file));
  targets.push_back(WatchPath(InvocationLink(plan.layout().root, unit), kNamesOnly));
  targets.back().set_kind(Target::UNIT);
}

void AddEnvironmentTargets(const EnvironmentState& environment, std::vector<Target>& targets) {
  const v1::Python& spec = environment.spec;
  const auto add = [&](Target target, bool is_certain = false) {
    target.set_environment(spec.path());
    target.set_is_certain(is_certain);
    targets.push_back(std::move(target));
  };
  if (!spec.as_found()) {
    const std::string& root = environment.tree.folder();
    // Any write below lib/ is drift. Elsewhere users keep files of their own.
    add(WatchTree(root + "/lib"), kAlwaysDrift);
    for (const std::string& folder : {root, root + "/bin"}) add(WatchNames(folder, {"*"}));
    return;
  }
  add(WatchPath(spec.path() + "/pyvenv.cfg"));
  add(WatchNames(spec.path() + "/bin", {"*"}));
  if (IsFolder(spec.path() + "/conda-meta")) {
    add(WatchNames(spec.path() + "/conda-meta", {"*.json"}));
    add(WatchNames(spec.path() + "/lib", {"*"}));
  }
  Strings sites = Glob(spec.path() + "/lib/python*/*-packages");
  if (sites.empty())
    sites.push_back(Format("{}/lib/python{}/site-packages", spec.path(), spec.version()));
  if (spec.path().ends_with("-packages")) sites = {spec.path()};
  for (const std::string& site : sites) {
    // A package that comes or goes is always drift. Another write may only add a harmless file.
    add(WatchNames(site, {"*.dist-info", "*.egg-info"}, kNamesOnly), kAlwaysDrift);
    add(WatchTree(site));
  }
}

void AddDesiredPathTargets(const NodePlan& plan, std::vector<Target>& targets) {
  for (const DesiredPaths& desired : plan.desired_paths) {
    for (const auto& [path, entry] : desired.entries) {
      // Additions to an existing toolkit are many, and AddToolkitTargets covers their folders.
      const bool is_addition = Any(plan.state.toolkits, [&](const ToolkitState& one) {
        return one.existing && path != one.existing->root && IsWithin(path, one.existing->root);
      });
      if (!is_addition) targets.push_back(WatchPath(path, entry.has_link() || entry.has_folder()));
    }
  }
}

// The driver's libraries and those that the playbook asks for, wherever the loader finds them.
void AddLibraryTargets(const NodePlan& plan, std::vector<Target>& targets) {
  const LoaderCache cache = ReadLoaderCache(plan.layout().LoaderCache()).value_or(LoaderCache());
  for (const auto& [soname, path] : cache) {
    const bool is_drivers = soname == "libcuda.so.1" || soname == "libnvidia-ml.so.1";
    if (is_drivers || Contains(plan.stack().libraries(), soname))
      targets.push_back(WatchNames(Parent(path), {soname.substr(0, soname.find(".so")) + ".so*"}));
  }
}

void AddToolkitTargets(const ToolkitState& toolkit, std::vector<Target>& targets) {
  if (!toolkit.tree.folder().empty()) targets.push_back(WatchTree(toolkit.tree.folder()));
  if (!toolkit.existing) return;
  // Not its whole folder, which may be a conda environment or have Nsight in it.
  const ExistingToolkit& existing = *toolkit.existing;
  targets.push_back(WatchPath(toolkit.path, kNamesOnly));
  targets.push_back(WatchNames(existing.root, {"version.json", "lib64", "include"}));
  if (existing.layout == "conda")
    targets.push_back(WatchNames(existing.root + "/conda-meta", {"*.json"}));
  for (const char* folder : {"bin", "lib", "lib/stubs"})
    targets.push_back(WatchNames(existing.PathOf(folder), {"*"}));
  for (const char* folder : {"include", "nvvm"})
    targets.push_back(WatchTree(existing.PathOf(folder)));
}

}  // namespace

std::vector<Target> StackTargets(const NodePlan& plan) {
  const Layout& layout = plan.layout();
  if (plan.snapshot().node.generation() == 0) return {};
  std::vector<Target> targets = {
      WatchNames(layout.etc, {"ld.so.cache", "ld.so.conf"}),
      WatchNames(Parent(layout.LoaderConf()), {"*.conf"}),
      WatchNames(layout.prefix, {"cuda", "cuda-*"}, kNamesOnly),
      WatchNames(layout.etc + "/alternatives", {"cuda", "cuda-*"}, kNamesOnly),
  };
  AddDesiredPathTargets(plan, targets);
  AddLibraryTargets(plan, targets);
  if (!plan.state.compat.folder.empty())
    targets.push_back(WatchTree(plan.state.compat.tree.folder()));
  if (!plan.stack().packages().empty()) {
    targets.push_back(WatchPath(layout.root + "/var/lib/dpkg/status", kNamesOnly));
    targets.push_back(WatchPath(layout.root + "/var/log/dnf.rpm.log"));
  }
  for (const ServiceState& service : plan.state.services) AddUnitTargets(plan, service, targets);
  for (const ToolkitState& toolkit : plan.state.toolkits) AddToolkitTargets(toolkit, targets);
  for (const EnvironmentState& environment : plan.state.environments)
    AddEnvironmentTargets(environment, targets);
  std::stable_partition(targets.begin(), targets.end(),
                        [](auto& one) { return !one.names().empty(); });
  return targets;
}

std::vector<Target> StateTargets(const Layout& layout) {
  // Writes into state.db are ignored, since every scan may save evidence there.
  std::vector<Target> targets = {WatchPath(layout.LockFile()),
                                 WatchPath(layout.Database(), kNamesOnly),
                                 WatchNames(layout.state, {kDriftHistoryFile})};
  targets[0].set_kind(Target::LOCK);
  targets[2].set_kind(Target::HISTORY);
  return targets;
}

}  // namespace gpuform::agent
