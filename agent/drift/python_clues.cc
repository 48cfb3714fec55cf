// What has changed in an environment, by its packages where they tell.
#include "agent/doctor/description.h"
#include "agent/doctor/doctor.h"
#include "agent/drift/clues.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using Edit = v1::Drift::Edit;

struct Swap {
  std::string name;
  // Versions. One may be empty.
  std::string from;
  std::string to;
};

// The one that says most comes first.
std::vector<Swap> Compare(const v1::Python& spec, const facts::Inventory& found) {
  std::map<std::string, std::string> versions;
  for (const facts::Inventory::Package& package : found.packages()) {
    if (package.checkout().empty() && IsPinnable(package.name(), package.version()))
      versions.emplace(package.name(), package.version());
  }
  std::vector<Swap> swaps;
  for (const v1::Wheel& pin : spec.wheels()) {
    const auto now = versions.extract(pin.name());
    const std::string version = now.empty() ? "" : now.mapped();
    if (version != pin.version()) swaps.push_back({pin.name(), pin.version(), version});
  }
  for (const auto& [name, version] : versions) swaps.push_back({name, "", version});
  std::ranges::stable_sort(swaps, {}, [](const Swap& one) {
    return std::pair(one.name != "torch", one.name.starts_with("nvidia-"));
  });
  return swaps;
}

// Empty if it has none.
std::string RecordFolder(const facts::Inventory& found, const Swap& swap) {
  for (const std::string& site : found.sites()) {
    for (const std::string& name : ListFolder(site).value_or(Strings())) {
      if (name.ends_with("-" + swap.to + ".dist-info") &&
          ProjectName(name.substr(0, name.find('-'))) == swap.name)
        return site + "/" + name;
    }
  }
  return "";
}

// Empty unless the package is an editable install.
std::string CheckoutOf(const facts::Inventory& found, const std::string& name) {
  const auto package = std::ranges::find(found.packages(), name, &facts::Inventory::Package::name);
  return package == found.packages().end() ? "" : Printable(package->checkout());
}

// Any user may have written the file, so only a known name is passed on.
std::string InstallerOf(const std::string& folder) {
  const Strings words = Split(Lower(ReadFile(folder + "/INSTALLER", 200).value_or("")), " \r\n");
  const Strings known = {"pip", "uv", "conda", "poetry", "pdm", "pixi"};
  return !words.empty() && Contains(known, words[0]) ? words[0] : "";
}

void AddEdits(const v1::Python& spec, const Swap& swap, Clue& clue) {
  const auto list = [&](const char* key) {
    return Strings{"stack", "python", "name=" + spec.name(), key};
  };
  if (swap.to.empty()) return clue.Edit(Edit::REMOVE, list("packages"), JsonString(swap.name));
  const std::string pin = JsonString(swap.name + "==" + swap.to);
  const bool is_resolved = !spec.as_found() && !swap.from.empty();
  if (!is_resolved || !swap.name.starts_with("nvidia-"))
    clue.Edit(Edit::ADD, list("packages"), pin);
  // Other packages may ask for the old version.
  if (is_resolved) clue.Edit(Edit::ADD, list("overrides"), pin);
}

void ListFiles(const EnvironmentDraft& environment, Clue& clue) {
  const std::string& root = environment.tree.folder();
  for (const Damage& one : environment.scan.damage)
    clue.paths.push_back(one.path == root ? root : root + "/" + one.path);
  for (const std::string& extra : environment.scan.extras) clue.paths.push_back(root + "/" + extra);
}

std::string DescribeFiles(const EnvironmentDraft& environment) {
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
    // Sizes would make each further edit a new drift.
    sentences.push_back(shorten(one.path) +
                        (StrContains(one.how, " bytes") ? " has other content" : " " + one.how));
  }
  for (const std::string& extra : environment.scan.extras)
    sentences.push_back(shorten(extra) + " was added");
  return Format("in {}, {}", spec.path(), JoinSome(sentences));
}

}  // namespace

void ExplainEnvironment(const EnvironmentDraft& environment, Clue& clue) {
  const v1::Python& spec = environment.spec;
  if (spec.as_found()) clue.drift.set_repairable(false);
  clue.marks.push_back(spec.path());
  ListFiles(environment, clue);
  const auto found = TakeInventory(spec.as_found() ? spec.path() : environment.tree.folder(), true);
  const std::vector<Swap> swaps = found.ok() ? Compare(spec, *found) : std::vector<Swap>();
  if (swaps.empty()) {
    if (clue.paths.empty()) clue.paths.push_back(spec.path());
    return clue.Say(DescribeFiles(environment));
  }
  Strings sentences;
  Strings from;
  Strings to;
  for (const Swap& swap : swaps) {
    if (const std::string checkout = CheckoutOf(*found, swap.name); !checkout.empty()) {
      sentences.push_back(Format("{} {} became the checkout {}", swap.name, swap.from, checkout));
      AddEdits(spec, swap, clue);
      clue.Edit(Edit::ADD, {"stack", "python", "name=" + spec.name(), "editable"},
                JsonString(checkout));
      continue;
    }
    sentences.push_back(swap.to.empty() ? Format("{} {} was removed", swap.name, swap.from)
                        : swap.from.empty()
                            ? Format("{} {} was added", swap.name, swap.to)
                            : Format("{} {} became {}", swap.name, swap.from, swap.to));
    if (!swap.from.empty()) from.push_back(swap.name + " " + swap.from);
    if (!swap.to.empty()) to.push_back(swap.name + " " + swap.to);
    AddEdits(spec, swap, clue);
    const std::string folder = RecordFolder(*found, swap);
    if (!folder.empty() && clue.drift.by().empty()) clue.drift.set_by(InstallerOf(folder));
    if (spec.as_found() && !found->sites().empty())
      AddOnce(clue.paths, folder.empty() ? found->sites(0) : folder);
  }
  clue.Say(JoinSome(sentences), JoinSome(from), JoinSome(to));
}

}  // namespace gpuform::agent
