#include "agent/drift/environment_explainer.h"

#include "agent/doctor/description.h"
#include "agent/doctor/doctor.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using Edit = v1::Drift::Edit;

// A package whose installed version is not the pinned one.
struct VersionChange {
  std::string name;
  // Empty if the package was added.
  std::string from;
  // Empty if it was removed, or replaced by an editable checkout.
  std::string to;
};

// A summary has room for only a few. So torch comes first, and the nvidia-* wheels, which only
// follow torch, come last.
std::vector<VersionChange> CompareWithPins(const v1::Python& spec,
                                           const facts::Inventory& installed) {
  std::map<std::string, std::string> versions;
  for (const facts::Inventory::Package& package : installed.packages()) {
    if (package.checkout().empty() && IsPinnable(package.name(), package.version()))
      versions.emplace(package.name(), VersionToCompare(spec, package));
  }
  std::vector<VersionChange> changes;
  for (const v1::Wheel& pin : spec.wheels()) {
    const auto found = versions.extract(pin.name());
    const std::string version = found.empty() ? "" : found.mapped();
    if (version != pin.version()) changes.push_back({pin.name(), pin.version(), version});
  }
  for (const auto& [name, version] : versions) changes.push_back({name, "", version});
  std::ranges::stable_sort(changes, {}, [](const VersionChange& one) {
    return std::pair(one.name != "torch", one.name.starts_with("nvidia-"));
  });
  return changes;
}

// The .dist-info folder of the version that is installed now. Empty if there is none.
std::string DistInfoOf(const facts::Inventory& installed, const VersionChange& change) {
  const std::string unlabelled = change.to.substr(0, change.to.find('+'));
  for (const std::string& site : installed.sites()) {
    for (const std::string& name : ListFolder(site).value_or(Strings())) {
      if ((name.ends_with("-" + change.to + ".dist-info") ||
           name.ends_with("-" + unlabelled + ".dist-info")) &&
          ProjectName(name.substr(0, name.find('-'))) == change.name)
        return site + "/" + name;
    }
  }
  return "";
}

// Empty unless the package is an editable install.
std::string CheckoutOf(const facts::Inventory& installed, const std::string& name) {
  const auto package =
      std::ranges::find(installed.packages(), name, &facts::Inventory::Package::name);
  return package == installed.packages().end() ? "" : Printable(package->checkout());
}

// Any user may have written the INSTALLER file, so only a known name is passed on.
std::string InstallerOf(const std::string& dist_info) {
  const Strings words = Split(Lower(ReadFile(dist_info + "/INSTALLER", 200).value_or("")), " \r\n");
  const Strings known = {"pip", "uv", "conda", "poetry", "pdm", "pixi"};
  return !words.empty() && Contains(known, words[0]) ? words[0] : "";
}

// The playbook keys that lead to one of the environment's lists.
Strings KeysOfList(const v1::Python& spec, const char* list) {
  return {"stack", "python", "name=" + spec.name(), list};
}

void SuggestPin(const v1::Python& spec, const VersionChange& change, DriftDetail& detail) {
  if (change.to.empty()) {
    detail.AddEdit(Edit::REMOVE, KeysOfList(spec, "packages"), JsonString(change.name));
    return;
  }
  const std::string pin = JsonString(change.name + "==" + change.to);
  // The resolver chose the old version, and other packages may still ask for it.
  const bool needs_override = !spec.as_found() && !change.from.empty();
  if (!needs_override || !change.name.starts_with("nvidia-"))
    detail.AddEdit(Edit::ADD, KeysOfList(spec, "packages"), pin);
  if (needs_override) detail.AddEdit(Edit::ADD, KeysOfList(spec, "overrides"), pin);
}

std::string DescribeVersionChange(const VersionChange& change) {
  if (change.to.empty()) return Format("{} {} was removed", change.name, change.from);
  if (change.from.empty()) return Format("{} {} was added", change.name, change.to);
  return Format("{} {} became {}", change.name, change.from, change.to);
}

void ExplainPackages(const v1::Python& spec, const facts::Inventory& installed,
                     const std::vector<VersionChange>& changes, DriftDetail& detail) {
  Strings sentences;
  Strings from;
  Strings to;
  for (const VersionChange& change : changes) {
    SuggestPin(spec, change, detail);
    if (const std::string checkout = CheckoutOf(installed, change.name); !checkout.empty()) {
      sentences.push_back(
          Format("{} {} became the checkout {}", change.name, change.from, checkout));
      detail.AddEdit(Edit::ADD, KeysOfList(spec, "editable"), JsonString(checkout));
      continue;
    }
    sentences.push_back(DescribeVersionChange(change));
    if (!change.from.empty()) from.push_back(change.name + " " + change.from);
    if (!change.to.empty()) to.push_back(change.name + " " + change.to);
    const std::string dist_info = DistInfoOf(installed, change);
    if (!dist_info.empty() && detail.drift.by().empty())
      detail.drift.set_by(InstallerOf(dist_info));
    // gpuform has no tree of an environment that is as found, so no scan has listed its files.
    if (spec.as_found() && !installed.sites().empty())
      AddOnce(detail.changed_paths, dist_info.empty() ? installed.sites(0) : dist_info);
  }
  detail.AddSummary(JoinSome(sentences));
  detail.AddValues(JoinSome(from), JoinSome(to));
}

void AddChangedFiles(const EnvironmentState& environment, DriftDetail& detail) {
  const std::string& root = environment.tree.folder();
  for (const Damage& one : environment.scan.damage)
    detail.changed_paths.push_back(one.path == root ? root : root + "/" + one.path);
  for (const std::string& extra : environment.scan.extras)
    detail.changed_paths.push_back(root + "/" + extra);
}

std::string DescribeChangedFiles(const EnvironmentState& environment) {
  const v1::Python& spec = environment.spec;
  if (spec.as_found()) return JoinSome(environment.differences);
  if (!IsFolder(environment.tree.folder()))
    return Format("the files of {} were removed", spec.path());
  const std::string site = Format("lib/python{}/site-packages/", spec.version());
  const auto shorten = [&](const std::string& path) {
    return path.substr(path.starts_with(site) ? site.size() : 0);
  };
  Strings sentences;
  for (const Damage& one : environment.scan.damage) {
    // With the size in the summary, each further edit of the file would be a new event.
    sentences.push_back(shorten(one.path) + " " +
                        (one.size_differs ? "has other content" : one.how));
  }
  for (const std::string& extra : environment.scan.extras)
    sentences.push_back(shorten(extra) + " was added");
  return Format("in {}, {}", spec.path(), JoinSome(sentences));
}

}  // namespace

void ExplainEnvironment(const EnvironmentState& environment, DriftDetail& detail) {
  const v1::Python& spec = environment.spec;
  if (spec.as_found()) detail.drift.set_repairable(false);
  detail.touched_names.push_back(spec.path());
  AddChangedFiles(environment, detail);
  const auto installed =
      ListPythonPackages(spec.as_found() ? spec.path() : environment.tree.folder(), true);
  if (installed.ok()) {
    const std::vector<VersionChange> changes = CompareWithPins(spec, *installed);
    if (!changes.empty()) return ExplainPackages(spec, *installed, changes, detail);
  }
  if (detail.changed_paths.empty()) detail.changed_paths.push_back(spec.path());
  detail.AddSummary(DescribeChangedFiles(environment));
}

}  // namespace gpuform::agent
