#include "agent/drift/targets.h"

#include "agent/drift/ledger.h"
#include "agent/inspect/loader_config.h"
#include "agent/inspect/settings.h"
#include "agent/resources/draft.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using watch::Target;

Target Names(const std::string& folder, const Strings& patterns, bool names_only = false) {
  Target target;
  target.set_folder(folder);
  target.mutable_names()->Assign(patterns.begin(), patterns.end());
  target.set_names_only(names_only);
  return target;
}

Target Path(const std::string& path, bool names_only = false) {
  std::string pattern;
  for (const char c : BaseName(path))
    pattern += StrContains("*?[\\", {&c, 1}) ? Format("\\{}", c) : Format("{}", c);
  return Names(Parent(path), {pattern}, names_only);
}

Target Tree(const std::string& folder) { return Names(folder, {}); }

void AddUnit(const Draft& draft, const ServiceDraft& service, std::vector<Target>& targets) {
  const std::string& unit = service.spec.unit();
  for (const std::string& folder : {draft.layout.etc, draft.layout.root + "/run"}) {
    targets.push_back(Path(Format("{}/systemd/system/{}", folder, unit)));
    targets.push_back(Names(Format("{}/systemd/system/{}.d", folder, unit), {"*.conf"}));
  }
  if (service.subject.unit().has_file()) targets.push_back(Path(service.subject.unit().file()));
  // The links that have it start at boot.
  for (const char* pattern : {"*.wants", "*.requires"}) {
    for (const std::string& folder :
         Glob(Format("{}/systemd/system/{}", draft.layout.etc, pattern)))
      targets.push_back(Path(folder + "/" + unit, true));
  }
  // A file there would win over the driver's.
  for (const std::string& folder :
       Split(ValueOf(service.subject.environment(), "LD_LIBRARY_PATH"), ":")) {
    if (folder.starts_with('/')) targets.push_back(Names(folder, {"libcuda.so*"}));
  }
  // Files of variables, and wrapper scripts.
  Strings files;
  for (const facts::Setting& setting : service.subject.environment()) {
    if (setting.origin().starts_with('/'))
      AddOnce(files, setting.origin().substr(0, setting.origin().rfind(':')));
  }
  for (const std::string& file : files) targets.push_back(Path(file));
  // systemd keeps this link while the unit runs.
  targets.push_back(
      Path(Format("{}/run/systemd/units/invocation:{}", draft.layout.root, unit), true));
  targets.back().set_kind(Target::UNIT);
}

void AddEnvironment(const EnvironmentDraft& environment, std::vector<Target>& targets) {
  const v1::Python& spec = environment.spec;
  const auto add = [&](Target target, bool is_certain) {
    target.set_environment(spec.path());
    target.set_is_certain(is_certain);
    targets.push_back(std::move(target));
  };
  if (!spec.as_found()) {
    const std::string& root = environment.tree.folder();
    // Outside lib/, users keep files of their own, and a write need be no drift.
    add(Tree(root + "/lib"), true);
    for (const std::string& folder : {root, root + "/bin"}) add(Names(folder, {"*"}), false);
    return;
  }
  add(Path(spec.path() + "/pyvenv.cfg"), false);
  add(Names(spec.path() + "/bin", {"*"}), false);
  if (IsFolder(spec.path() + "/conda-meta")) {
    add(Names(spec.path() + "/conda-meta", {"*.json"}), false);
    add(Names(spec.path() + "/lib", {"*"}), false);
  }
  Strings sites = Glob(spec.path() + "/lib/python*/*-packages");
  if (sites.empty())
    sites.push_back(Format("{}/lib/python{}/site-packages", spec.path(), spec.version()));
  if (spec.path().ends_with("-packages")) sites = {spec.path()};
  for (const std::string& site : sites) {
    // Another list of packages is sure to be drift. Other writes may only add a file.
    add(Names(site, {"*.dist-info", "*.egg-info"}, true), true);
    add(Tree(site), false);
  }
}

}  // namespace

std::vector<Target> ListTargets(const Draft& draft) {
  const Layout& layout = draft.layout;
  if (draft.node.generation() == 0) return {};
  std::vector<Target> targets = {
      Names(layout.etc, {"ld.so.cache", "ld.so.conf"}),
      Names(Parent(layout.LoaderConf()), {"*.conf"}),
      Names(layout.prefix, {"cuda", "cuda-*"}, true),
      Names(layout.etc + "/alternatives", {"cuda", "cuda-*"}, true),
  };
  for (const Goal& goal : draft.goals) {
    for (const auto& [path, entry] : goal.entries) {
      // Those are many, and their toolkit is watched as a whole.
      const bool is_addition = Any(draft.toolkits, [&](const ToolkitDraft& one) {
        return one.existing && path != one.existing->root && IsWithin(path, one.existing->root);
      });
      if (!is_addition) targets.push_back(Path(path, entry.has_link() || entry.has_folder()));
    }
  }
  const LoaderCache cache = ReadLoaderCache(layout.LoaderCache()).value_or(LoaderCache());
  for (const auto& [soname, path] : cache) {
    if (soname == "libcuda.so.1" || soname == "libnvidia-ml.so.1" ||
        Contains(draft.stack.libraries(), soname))
      targets.push_back(Names(Parent(path), {soname.substr(0, soname.find(".so")) + ".so*"}));
  }
  if (!draft.stack.packages().empty()) {
    targets.push_back(Path(layout.root + "/var/lib/dpkg/status", true));
    targets.push_back(Path(layout.root + "/var/log/dnf.rpm.log"));
  }
  for (const ServiceDraft& service : draft.services) AddUnit(draft, service, targets);
  for (const ToolkitDraft& toolkit : draft.toolkits) {
    if (!toolkit.tree.folder().empty()) targets.push_back(Tree(toolkit.tree.folder()));
    if (!toolkit.existing) continue;
    // Not all of it: it may be a whole conda environment, or have Nsight beside it.
    const ExistingToolkit& existing = *toolkit.existing;
    targets.push_back(Path(toolkit.path, true));
    targets.push_back(Names(existing.root, {"version.json", "lib64", "include"}));
    if (existing.layout == "conda")
      targets.push_back(Names(existing.root + "/conda-meta", {"*.json"}));
    for (const char* folder : {"bin", "lib", "lib/stubs"})
      targets.push_back(Names(existing.Place(folder), {"*"}));
    for (const char* folder : {"include", "nvvm"}) targets.push_back(Tree(existing.Place(folder)));
  }
  for (const EnvironmentDraft& environment : draft.environments)
    AddEnvironment(environment, targets);
  std::stable_partition(targets.begin(), targets.end(),
                        [](auto& one) { return !one.names().empty(); });
  return targets;
}

std::vector<Target> OwnTargets(const Layout& layout) {
  // Not writes into state.db: each check may leave evidence there.
  std::vector<Target> targets = {Path(layout.LockFile()), Path(layout.Database(), true),
                                 Names(layout.state, {kLedgerName})};
  targets[0].set_kind(Target::LOCK);
  targets[2].set_kind(Target::LEDGER);
  return targets;
}

}  // namespace gpuform::agent
