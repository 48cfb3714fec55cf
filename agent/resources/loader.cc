#include "agent/resources/loader.h"

#include "agent/host/entry.h"
#include "agent/inspect/loader_config.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The default toolkit wins a shared soname, and after it the newest.
std::vector<const ToolkitDraft*> ByPrecedence(const Draft& draft) {
  std::vector<const ToolkitDraft*> toolkits;
  for (const ToolkitDraft& toolkit : draft.toolkits) toolkits.push_back(&toolkit);
  const auto rank = [&](const ToolkitDraft* toolkit) {
    const std::string& version = toolkit->spec.version();
    return std::pair(version == draft.stack.default_toolkit(), Version::Of(version));
  };
  std::sort(toolkits.begin(), toolkits.end(), [&](auto* a, auto* b) { return rank(a) > rank(b); });
  return toolkits;
}

Error NoProvider(const Draft& draft, const std::string& soname) {
  Strings sonames;
  for (const ToolkitDraft& toolkit : draft.toolkits) {
    for (const std::string& name : toolkit.Sonames()) {
      if (LibraryStem(name) == LibraryStem(soname)) sonames.push_back(name);
    }
  }
  Error error = Refused("no toolkit in the playbook has {}{}, and nothing else would provide it",
                        soname, sonames.empty() ? "" : Format(" (only {})", Join(sonames)))
                    .Id("loader.missing");
  if (const Component* component = ComponentWithLibrary(soname)) {
    return std::move(error).Fix("Add {} to a toolkit whose release has that soname.",
                                component->name);
  }
  return std::move(error).Fix("Check the name, or install the OS package that has it.");
}

// How the loader's cache differs from what was registered.
std::vector<Damage> CacheFaults(const Draft& draft) {
  const auto cache = ReadLoaderCache(draft.layout.LoaderCache());
  if (!cache.ok()) return {{"the cache", "cannot be read: " + MessageOf(cache.status())}};
  std::vector<Damage> faults;
  Strings missing;
  for (const auto& [soname, path] : draft.registered) {
    const auto entry = cache->find(soname);
    if (entry == cache->end()) {
      missing.push_back(soname);
    } else if (entry->second != path && RealPath(entry->second) != RealPath(path)) {
      const Strings order = ConfiguredFolders(draft.layout.LoaderMainConf(), {});
      const auto ours = std::find(order.begin(), order.end(), Parent(path));
      const bool ahead =
          ours != order.end() && std::find(order.begin(), ours, Parent(entry->second)) != ours;
      faults.push_back({entry->second, (ahead ? "is ahead of " : "is given for ") + path});
    }
  }
  if (!missing.empty()) faults.push_back({"it lacks", JoinSome(missing)});
  return faults;
}

// Takes the loader's entry that someone made for the toolkit, if there is one.
bool KeepEntry(Draft& draft, const ToolkitDraft& toolkit, const LoaderCache& cache) {
  const std::string conf = ConfThatNames(draft.layout.LoaderMainConf(), toolkit.LibraryFolder());
  if (conf.empty() || conf == draft.layout.LoaderConf()) return false;
  for (const std::string& soname : toolkit.Sonames()) {
    const std::string path = toolkit.LibraryFolder() + "/" + soname;
    const auto cached = cache.find(soname);
    // Their order decides who wins a shared soname.
    if (cached == cache.end() ? Exists(path) : RealPath(cached->second) == RealPath(path))
      draft.registered.emplace(soname, path);
  }
  return true;
}

// The same for one soname.
bool KeepLibrary(Draft& draft, const std::string& soname, const LoaderCache& cache) {
  const auto cached = cache.find(soname);
  if (cached == cache.end() || IsWithin(cached->second, draft.layout.LibraryLinks())) return false;
  const bool found = Any(draft.toolkits, [&](const ToolkitDraft& toolkit) {
    return toolkit.spec.as_found() && toolkit.Library(soname) != nullptr &&
           RealPath(toolkit.LibraryFolder() + "/" + soname) == RealPath(cached->second);
  });
  if (found) draft.registered.emplace(soname, cached->second);
  return found;
}

}  // namespace

Status PlanLoader(Draft& draft) {
  const std::vector<const ToolkitDraft*> toolkits = ByPrecedence(draft);
  const LoaderCache cache = ReadLoaderCache(draft.layout.LoaderCache()).value_or(LoaderCache());
  Strings folders;
  for (const ToolkitDraft* toolkit : toolkits) {
    if (!toolkit->spec.ldconfig()) continue;
    const bool keeps = toolkit->spec.as_found() || draft.stack.from_repair();
    if (keeps && KeepEntry(draft, *toolkit, cache)) continue;
    folders.push_back(toolkit->LibraryFolder());
    for (const std::string& soname : toolkit->Sonames()) {
      draft.registered.emplace(soname, folders.back() + "/" + soname);
    }
  }

  const std::string links = draft.layout.LibraryLinks();
  for (const std::string& soname : draft.stack.libraries()) {
    if (draft.registered.contains(soname) || KeepLibrary(draft, soname, cache)) continue;
    const auto provider = std::find_if(toolkits.begin(), toolkits.end(),
                                       [&](auto* toolkit) { return toolkit->Library(soname); });
    if (provider == toolkits.end()) {
      const bool cached = cache.contains(soname);
      // What packages bring is only known once they are installed.
      if (cached || draft.purpose == Draft::Purpose::kVerify || !draft.installs.empty()) continue;
      return NoProvider(draft, soname);
    }
    Goal goal = {.resource = "loader",
                 .what = "the links for " + soname,
                 .summary = Format("link {} of CUDA {}, and what it loads, into {}", soname,
                                   (*provider)->spec.version(), links),
                 .check = "loader.links",
                 .subject = soname};
    if (!Contains(folders, links)) {
      folders.push_back(links);
      goal.entries.emplace_back(links, FolderEntry());
    }
    for (const std::string& name : (*provider)->Closure(soname)) {
      if (!draft.registered.emplace(name, links + "/" + name).second) continue;
      goal.entries.emplace_back(links + "/" + name,
                                LinkEntry((*provider)->LibraryFolder() + "/" + name));
    }
    draft.goals.push_back(goal);
  }
  if (folders.empty()) return OkStatus();

  const std::string conf = draft.layout.LoaderConf();
  const std::string text =
      Format("# Written by gpuform. The first folder that has a soname wins it.\n{}\n",
             Join(folders, "\n"));
  const std::string main = draft.layout.LoaderMainConf();
  if (draft.purpose != Draft::Purpose::kVerify &&
      !Contains(ConfiguredFolders(main, {{conf, text}}), folders.front())) {
    return Refused("{} does not include {}, so ldconfig would not read it", main, conf)
        .Id("loader.unreachable")
        .Fix("Add the line `include {}/*.conf` to {}.", Parent(conf), main);
  }
  draft.goals.push_back({.resource = "loader",
                         .what = "the loader's entry",
                         .summary = "register " + Join(folders),
                         .check = "loader.conf",
                         .subject = conf,
                         .entries = {{conf, FileEntry(text)}}});
  return OkStatus();
}

Status PlanLoaderCache(Draft& draft) {
  if (draft.steps.empty() && draft.removals.empty()) {
    if (draft.registered.empty()) return OkStatus();
    const std::vector<Damage> faults = CacheFaults(draft);
    if (faults.empty()) return OkStatus();
    draft.AddChange("loader", "refresh the loader's cache: " + DescribeDamage(faults),
                    {draft.layout.LoaderCache()});
  }
  auto& handovers = *draft.report.mutable_plan()->mutable_sonames();
  for (v1::Handover& handover : PredictHandovers(draft)) handovers.Add(std::move(handover));
  for (const v1::Handover& handover : handovers) {
    if (handover.to().empty() && Contains(draft.stack.libraries(), handover.soname()) &&
        draft.installs.empty()) {
      return NoProvider(draft, handover.soname());
    }
  }
  const bool had_entry =
      std::any_of(draft.node.owned().begin(), draft.node.owned().end(),
                  [](const stored::Owned& owned) { return owned.resource() == "loader"; });
  draft.runs_ldconfig = had_entry || !draft.registered.empty() || !handovers.empty();
  return OkStatus();
}

void CheckLoader(const Draft& draft, Checklist& list) {
  if (!draft.registered.empty()) {
    const std::vector<Damage> faults = CacheFaults(draft);
    list.Add("loader.cache", draft.layout.LoaderCache(),
             faults.empty() ? v1::Check::PASS : v1::Check::FAIL,
             faults.empty()
                 ? Format("it gives gpuform's copy of {}", Count(draft.registered.size(), "soname"))
                 : DescribeDamage(faults));
  }
  // NVRTC unloads its builtins again, so a probe cannot list all that it used.
  std::string fingerprint;
  for (const ToolkitDraft& toolkit : draft.toolkits) fingerprint += toolkit.Fingerprint();
  for (const Goal& goal : draft.goals) fingerprint += Join(goal.differences);
  for (const std::string& soname : draft.stack.libraries()) {
    Probe probe = {"library.load", soname, {}, fingerprint};
    probe::Load& load = *probe.request.mutable_load();
    load.set_library(soname);
    if (draft.registered.contains(soname)) load.set_expected(draft.registered.at(soname));
    list.probes.push_back(probe);
    if (LibraryStem(soname) != "libnvrtc") continue;
    probe.id = "nvrtc.compile";
    load.set_compile_with_nvrtc(true);
    list.probes.push_back(probe);
  }
}

}  // namespace gpuform::agent
