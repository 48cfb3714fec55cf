// The libraries that load host-wide: one file in ld.so.conf.d, and a folder of links for single
// sonames. Registering a whole toolkit for one soname would also expose its libcudart, and some
// libraries refuse to start when they can load two.

#include "agent/host/entry.h"
#include "agent/host/ldconfig.h"
#include "agent/inspect/loader_config.h"
#include "agent/resources/handovers.h"
#include "agent/resources/resource.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/sha256.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The default toolkit wins a shared soname, and after it the newest.
std::vector<const ToolkitState*> ByPrecedence(const NodePlan& plan) {
  std::vector<const ToolkitState*> toolkits;
  for (const ToolkitState& toolkit : plan.state.toolkits) toolkits.push_back(&toolkit);
  const auto rank = [&](const ToolkitState* toolkit) {
    const std::string& version = toolkit->spec.version();
    return std::pair(version == plan.stack().default_toolkit(), Version::Of(version));
  };
  std::sort(toolkits.begin(), toolkits.end(), [&](auto* a, auto* b) { return rank(a) > rank(b); });
  return toolkits;
}

Error NoProviderError(const NodePlan& plan, const std::string& soname) {
  Strings sonames;
  for (const ToolkitState& toolkit : plan.state.toolkits) {
    for (const std::string& name : toolkit.Sonames()) {
      if (LibraryStem(name) == LibraryStem(soname)) sonames.push_back(name);
    }
  }
  Error error = Refused("no toolkit in the playbook has {}{}, and nothing else would provide it",
                        soname, sonames.empty() ? "" : Format(" (only {})", Join(sonames)))
                    .Id(FindingId::kLoaderMissing);
  if (const Component* component = ComponentWithLibrary(soname)) {
    return std::move(error).Fix("Add {} to a toolkit whose release has that soname.",
                                component->name);
  }
  if (const Component* add_on = AddOnWithFile("lib/" + soname))
    return std::move(error).Fix("Add {} to the `components` of a toolkit.", add_on->name);
  return std::move(error).Fix("Check the name, or install the OS package that has it.");
}

// How the loader's cache differs from what was registered.
struct CacheFaults {
  std::vector<Damage> list;
  // Another folder comes before gpuform's in ld.so.conf, which running ldconfig would not fix.
  bool is_shadowed = false;
};

CacheFaults FindCacheFaults(const NodePlan& plan) {
  const auto cache = ReadLoaderCache(plan.layout().LoaderCache());
  if (!cache.ok()) return {{{"the cache", "cannot be read: " + MessageOf(cache.status())}}};
  CacheFaults faults;
  Strings missing;
  for (const auto& [soname, path] : plan.state.loader.registered) {
    const auto entry = cache->find(soname);
    if (entry == cache->end()) {
      missing.push_back(soname);
    } else if (entry->second != path && RealPath(entry->second) != RealPath(path)) {
      const Strings order = ConfiguredFolders(plan.layout().LoaderMainConf(), {});
      const auto ours = std::find(order.begin(), order.end(), Parent(path));
      const bool ahead =
          ours != order.end() && std::find(order.begin(), ours, Parent(entry->second)) != ours;
      faults.list.push_back({entry->second, (ahead ? "is ahead of " : "is given for ") + path});
      faults.is_shadowed |= ahead;
    }
  }
  if (!missing.empty()) faults.list.push_back({"it lacks", JoinSome(missing)});
  return faults;
}

v1::Check CheckLoaderCache(const NodePlan& plan) {
  const std::string cache = plan.layout().LoaderCache();
  const CacheFaults faults = FindCacheFaults(plan);
  if (faults.list.empty()) {
    return MakeCheck(CheckId::kLoaderCache, cache, v1::Check::PASS,
                     Format("it gives gpuform's copy of {}",
                            Count(plan.state.loader.registered.size(), "soname")));
  }
  return MakeCheck(
      CheckId::kLoaderCache, cache, v1::Check::FAIL, DescribeDamage(faults.list),
      faults.is_shadowed ? v1::Check::OTHER_FOLDER_FIRST : v1::Check::REASON_UNSPECIFIED);
}

// If someone else's file in ld.so.conf.d names the toolkit, registers the sonames that it provides,
// and returns true.
bool AdoptLoaderConf(NodePlan& plan, const ToolkitState& toolkit, const LoaderCache& cache) {
  const std::string conf = FindConfListing(plan.layout().LoaderMainConf(), toolkit.LibraryFolder());
  if (conf.empty() || conf == plan.layout().LoaderConf()) return false;
  for (const std::string& soname : toolkit.Sonames()) {
    const std::string path = toolkit.LibraryFolder() + "/" + soname;
    const auto cached = cache.find(soname);
    // A shared soname may be won by another folder, which is left as it is.
    if (cached == cache.end() ? Exists(path) : RealPath(cached->second) == RealPath(path))
      plan.state.loader.registered.emplace(soname, path);
  }
  return true;
}

// If the cache already gives `soname` from a toolkit that is as found, registers that, and returns
// true.
bool AdoptCachedLibrary(NodePlan& plan, const std::string& soname, const LoaderCache& cache) {
  const auto cached = cache.find(soname);
  if (cached == cache.end() || IsWithin(cached->second, plan.layout().LibraryLinks())) return false;
  const bool found = Any(plan.state.toolkits, [&](const ToolkitState& toolkit) {
    return toolkit.spec.as_found() && toolkit.Library(soname) != nullptr &&
           RealPath(toolkit.LibraryFolder() + "/" + soname) == RealPath(cached->second);
  });
  if (found) plan.state.loader.registered.emplace(soname, cached->second);
  return found;
}

// Asks for links to `soname` and to all that it loads. `folders` are those for ld.so.conf.d.
void AddLibraryLinks(NodePlan& plan, const ToolkitState& provider, const std::string& soname,
                     Strings& folders) {
  const std::string links = plan.layout().LibraryLinks();
  DesiredPaths desired = {.resource = kLoaderResource,
                          .what = "the links for " + soname,
                          .summary = Format("link {} of CUDA {}, and what it loads, into {}",
                                            soname, provider.spec.version(), links),
                          .check = CheckId::kLoaderLinks,
                          .subject = soname};
  if (!Contains(folders, links)) {
    folders.push_back(links);
    desired.entries.emplace_back(links, FolderEntry());
  }
  for (const std::string& name : provider.Closure(soname)) {
    if (!plan.state.loader.registered.emplace(name, links + "/" + name).second) continue;
    desired.entries.emplace_back(links + "/" + name,
                                 LinkEntry(provider.LibraryFolder() + "/" + name));
  }
  plan.desired_paths.push_back(desired);
}

// Asks for gpuform's file in ld.so.conf.d. Refuses if ldconfig would not read it.
Status AddLoaderConf(NodePlan& plan, const Strings& folders) {
  const std::string conf = plan.layout().LoaderConf();
  const std::string text =
      Format("# Written by gpuform. The first folder that has a soname wins it.\n{}\n",
             Join(folders, "\n"));
  const std::string main = plan.layout().LoaderMainConf();
  if (!plan.intent().OnlyObserves() &&
      !Contains(ConfiguredFolders(main, {{conf, text}}), folders.front())) {
    return Refused("{} does not include {}, so ldconfig would not read it", main, conf)
        .Id(FindingId::kLoaderUnreachable)
        .Fix("Add the line `include {}/*.conf` to {}.", Parent(conf), main);
  }
  plan.desired_paths.push_back({.resource = kLoaderResource,
                                .what = "the loader's entry",
                                .summary = "register " + Join(folders),
                                .check = CheckId::kLoaderConf,
                                .subject = conf,
                                .entries = {{conf, FileEntry(text)}}});
  return OkStatus();
}

// Registers the sonames of any forward-compatibility libraries, and of each toolkit that has
// `ldconfig`. Returns the folders for gpuform's file.
Strings RegisterFolders(NodePlan& plan, const LoaderCache& cache) {
  Strings folders;
  const CompatState& compat = plan.state.compat;
  if (!compat.folder.empty()) folders.push_back(compat.folder);
  for (const std::string& soname : compat.sonames)
    plan.state.loader.registered.emplace(soname, compat.folder + "/" + soname);
  for (const ToolkitState* toolkit : ByPrecedence(plan)) {
    if (!toolkit->spec.ldconfig()) continue;
    const bool may_adopt = toolkit->spec.as_found() || plan.stack().from_repair();
    if (may_adopt && AdoptLoaderConf(plan, *toolkit, cache)) continue;
    folders.push_back(toolkit->LibraryFolder());
    for (const std::string& soname : toolkit->Sonames())
      plan.state.loader.registered.emplace(soname, folders.back() + "/" + soname);
  }
  return folders;
}

// Asks for the file in ld.so.conf.d and the links, and fills in LoaderState::registered.
Status PlanLoader(NodePlan& plan) {
  const LoaderCache cache = ReadLoaderCache(plan.layout().LoaderCache()).value_or(LoaderCache());
  Strings folders = RegisterFolders(plan, cache);
  const std::vector<const ToolkitState*> toolkits = ByPrecedence(plan);
  for (const std::string& soname : plan.stack().libraries()) {
    if (plan.state.loader.registered.contains(soname) || AdoptCachedLibrary(plan, soname, cache))
      continue;
    const auto provider = std::find_if(toolkits.begin(), toolkits.end(),
                                       [&](auto* toolkit) { return toolkit->Library(soname); });
    if (provider != toolkits.end()) {
      AddLibraryLinks(plan, **provider, soname, folders);
      continue;
    }
    // The libraries of packages are known only once those are installed.
    const bool may_come_from_os = cache.contains(soname) || !plan.state.packages.installs.empty();
    if (!may_come_from_os && !plan.intent().OnlyObserves()) return NoProviderError(plan, soname);
  }
  return folders.empty() ? OkStatus() : AddLoaderConf(plan, folders);
}

// cuDNN or NCCL, if `soname` is the library that programs link. Null for its parts and all others.
const Component* AddOnLinkedAs(const std::string& soname) {
  const Component* add_on = AddOnWithFile("lib/" + soname);
  return add_on != nullptr && LibraryStem(soname) == add_on->libraries.front() ? add_on : nullptr;
}

auto CudaMajorOf(const ToolkitState* toolkit) { return Version::Of(toolkit->spec.version())[0]; }

// cuDNN and NCCL have one soname for every CUDA major, so only one major's build can load
// host-wide. Warns of each build that the stack asks for and that loses.
void WarnOfHiddenAddOns(NodePlan& plan) {
  const std::vector<const ToolkitState*> toolkits = ByPrecedence(plan);
  for (const std::string& soname : KeysOf(plan.state.loader.registered)) {
    const Component* add_on = AddOnLinkedAs(soname);
    if (add_on == nullptr) continue;
    std::vector<const ToolkitState*> holders = toolkits;
    std::erase_if(holders, [&](auto* one) { return one->Library(soname) == nullptr; });
    std::ranges::stable_partition(holders, [](auto* one) { return one->spec.ldconfig(); });
    for (const ToolkitState* other : holders) {
      const auto is_entry = [&](auto& entry) { return FindComponent(entry) == add_on; };
      if (CudaMajorOf(other) == CudaMajorOf(holders[0]) || !Any(other->spec.components(), is_entry))
        continue;
      plan.AddFinding(
          v1::Finding::WARNING, FindingId::kLoaderShadowed, other->Name() + "/" + soname,
          Format("{} loads host-wide from CUDA {}, also in a program that is built for CUDA {}",
                 soname, holders[0]->spec.version(), CudaMajorOf(other)),
          Format("Give such a program LD_LIBRARY_PATH={}, unless it brings its own copy, as "
                 "torch's wheels do.",
                 other->LibraryFolder()));
    }
  }
}

// Warns where the stack's cuDNN or NCCL takes the soname from a copy that is not of its CUDA major,
// as far as gpuform can tell.
void WarnOfReplacedAddOns(NodePlan& plan) {
  const auto toolkit_of = [&](const std::string& file) -> const ToolkitState* {
    const auto found = std::ranges::find_if(plan.state.toolkits, [&](const ToolkitState& one) {
      return Parent(file) == one.LibraryFolder() ||
             IsWithin(RealPath(file).value_or(file), RealPath(one.path).value_or(one.path));
    });
    return found == plan.state.toolkits.end() ? nullptr : &*found;
  };
  for (const v1::Handover& handover : plan.state.loader.handovers) {
    const std::string& soname = handover.soname();
    if (AddOnLinkedAs(soname) == nullptr || handover.from().empty() ||
        !plan.state.loader.registered.contains(soname) ||
        IsWithin(RealPath(handover.from()).value_or(""), plan.layout().Trees())) {
      continue;
    }
    const ToolkitState* from = toolkit_of(handover.from());
    const ToolkitState* to = toolkit_of(handover.to());
    if (from != nullptr && to != nullptr && CudaMajorOf(from) == CudaMajorOf(to)) continue;
    plan.AddFinding(
        v1::Finding::WARNING, FindingId::kLoaderShadowed, handover.from(),
        Format("{} will load host-wide from {}, also in a program that is built for the one in {}",
               soname, Parent(handover.to()), Parent(handover.from())),
        Format("If that one is for another CUDA major, give such a program LD_LIBRARY_PATH={}, or "
               "set `ldconfig: false` for the toolkit.",
               Parent(handover.from())));
  }
}

// Decides whether ldconfig must run, and lists the sonames that will lead to another file.
Status PlanLoaderCache(NodePlan& plan) {
  if (plan.path_steps.empty() && plan.state.packages.removals.empty()) {
    if (plan.state.loader.registered.empty()) return OkStatus();
    const std::vector<Damage> faults = FindCacheFaults(plan).list;
    if (faults.empty()) return OkStatus();
    plan.state.loader.stale_cache = DescribeDamage(faults);
    plan.AddChange(kLoaderResource, "refresh the loader's cache: " + plan.state.loader.stale_cache,
                   {plan.layout().LoaderCache()});
  }
  WarnOfHiddenAddOns(plan);
  const auto& handovers = plan.state.loader.handovers = PredictHandovers(plan);
  WarnOfReplacedAddOns(plan);
  for (const v1::Handover& handover : handovers) {
    if (handover.to().empty() && Contains(plan.stack().libraries(), handover.soname()) &&
        plan.state.packages.installs.empty()) {
      return NoProviderError(plan, handover.soname());
    }
  }
  const bool had_entry =
      std::any_of(plan.snapshot().node.owned().begin(), plan.snapshot().node.owned().end(),
                  [](const stored::Owned& owned) { return owned.resource() == kLoaderResource; });
  plan.state.loader.runs_ldconfig =
      had_entry || !plan.state.loader.registered.empty() || !handovers.empty();
  return OkStatus();
}

// A library can only be loaded host-wide after the switch, so there are no staged checks.
void CheckLoader(const NodePlan& plan, Checklist& list) {
  if (!plan.state.loader.registered.empty()) list.settled.push_back(CheckLoaderCache(plan));
  // NVRTC unloads its builtins again, so a probe cannot list all that it used.
  std::string fingerprint;
  for (const ToolkitState& toolkit : plan.state.toolkits) fingerprint += toolkit.Fingerprint();
  for (const DesiredPaths& desired : plan.desired_paths) fingerprint += Join(desired.differences);
  for (const std::string& soname : plan.stack().libraries()) {
    Probe probe = {CheckId::kLibraryLoad, soname, {}, fingerprint};
    probe::Load& load = *probe.request.mutable_load();
    load.set_library(soname);
    if (plan.state.loader.registered.contains(soname))
      load.set_expected(plan.state.loader.registered.at(soname));
    list.probes.push_back(probe);
    if (LibraryStem(soname) != "libnvrtc") continue;
    probe.id = CheckId::kNvrtcCompile;
    load.set_compile_with_nvrtc(true);
    list.probes.push_back(probe);
  }
}

// Runs ldconfig again, unless the cache is still the one from before the change.
Status RestoreLoaderCache(const StepContext& context, const stored::LoaderRefresh& refresh) {
  const std::string cache = context.layout.LoaderCache();
  // An ldconfig that was interrupted leaves this temporary file.
  if (const std::string half = cache + "~"; Exists(half)) RETURN_IF_ERROR(RemoveTree(half));
  return Sha256OfFile(cache).value_or("") == refresh.cache_sha256() ? OkStatus() : RunLdconfig();
}

constexpr StepDefinition<stored::LoaderRefresh> kLdconfigStep = {
    .name = kLdconfigStepName,
    .order = StepOrder::kRefresh,
    .take = [](const StepContext&, const stored::LoaderRefresh&) { return RunLdconfig(); },
    .undo = RestoreLoaderCache,
    .folders = [](const Layout& layout,
                  const stored::LoaderRefresh&) { return Strings{Parent(layout.LoaderCache())}; }};

Status AddLdconfigStep(NodePlan& plan) {
  if (!plan.state.loader.runs_ldconfig) return OkStatus();
  stored::LoaderRefresh refresh;
  refresh.set_cache_sha256(Sha256OfFile(plan.layout().LoaderCache()).value_or(""));
  plan.steps.push_back(kLdconfigStep.With(refresh));
  return OkStatus();
}

}  // namespace

Resource LoaderResource() {
  return {.observe = PlanLoader,
          .plan = PlanLoader,
          .plan_effects = PlanLoaderCache,
          .add_steps = AddLdconfigStep,
          .step = kLdconfigStep.Kind(),
          .check = InAnyPhase<CheckLoader>,
          .phases = {VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
