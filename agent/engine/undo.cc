#include "agent/engine/undo.h"

#include <set>

#include "agent/engine/restarter.h"
#include "agent/host/alternatives.h"
#include "agent/host/entry.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/ldconfig.h"
#include "agent/host/log.h"
#include "agent/host/safe_path.h"
#include "agent/host/systemd.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

// For a folder that is gone, its absence is what must last.
Status SyncFolders(const Strings& folders) {
  std::set<std::string> synced;
  for (std::string folder : folders) {
    while (!IsFolder(folder)) folder = Parent(folder);
    if (!synced.insert(folder).second) continue;
    // Root has written nothing in a folder that it cannot open, such as a home on NFS.
    Status done = SyncFolder(folder);
    if (!done.ok() && !absl::IsPermissionDenied(done)) return done;
  }
  return OkStatus();
}

Status RestoreLoaderCache(const Layout& layout, const stored::Journal& journal) {
  // An ldconfig that was cut short leaves this.
  if (const std::string half = layout.LoaderCache() + "~"; Exists(half))
    RETURN_IF_ERROR(RemoveTree(half));
  const bool same =
      Sha256OfFile(layout.LoaderCache()).value_or("") == journal.loader_cache_sha256();
  return same ? OkStatus() : RunLdconfig();
}

std::string DoomedName(const std::string& path) {
  if (path.ends_with(kDoomedMark)) return path;
  return Format("{}/.{}{}", Parent(path), BaseName(path), kDoomedMark);
}

// What resists loses its name, so that half of a toolkit or a cache never comes back as the whole.
Status Delete(const std::string& path) {
  return InPinnedFolder(Parent(path), IfMissing::kSkip, [&](const std::string& folder) -> Status {
    const std::string there = folder + "/" + BaseName(path);
    const std::string doomed = DoomedName(there);
    if (Exists(there) && !RemoveTree(there).ok()) RETURN_IF_ERROR(Rename(there, doomed));
    return Exists(doomed) ? RemoveTree(doomed) : OkStatus();
  });
}

}  // namespace

Status SyncLivePaths(const Layout& layout, const stored::Journal& journal) {
  Strings folders;
  for (const stored::Step& step : journal.steps()) {
    folders.push_back(Parent(step.path()));
    if (IsAlternativesRecord(step.path()))
      folders.insert(folders.end(), {layout.etc + "/alternatives", layout.prefix});
  }
  for (const stored::CacheSwap& swap : journal.cache_swaps())
    folders.insert(folders.end(), {swap.folder(), Parent(swap.folder())});
  if (journal.runs_ldconfig()) folders.push_back(Parent(layout.LoaderCache()));
  return SyncFolders(folders);
}

StatusOr<Strings> Discard(Store& store, const stored::Journal& journal) {
  // Were the journal itself lost to a power cut, the records would name what is deleted here.
  RETURN_IF_ERROR(store.Sync());
  Strings folders;
  Strings reasons;
  std::vector<stored::Tree> left;
  for (const std::string& path : journal.new_trees()) {
    folders.push_back(Parent(path));
    const Status deleted = Delete(path);
    if (deleted.ok()) continue;
    reasons.push_back(MessageOf(deleted));
    // gc finds archives by itself, and one may be wanted again by then.
    if (!IsSha256(BaseName(path)))
      left.emplace_back().set_folder(Exists(path) ? path : DoomedName(path));
  }
  RETURN_IF_ERROR(SyncFolders(folders));
  RETURN_IF_ERROR(store.Atomically([&] {
    for (const stored::Tree& tree : left) RETURN_IF_ERROR(store.Put(tree));
    return store.ClearJournal();
  }));
  return reasons;
}

Status Undo(Store& store, const Layout& layout, const stored::Journal& journal) {
  // One step that cannot be undone is no reason to leave the others.
  Status result;
  result.Update(StopServices(journal, [](const auto&) {}));
  for (auto step = journal.steps().rbegin(); step != journal.steps().rend(); ++step) {
    result.Update(UndoStep(*step));
  }
  if (journal.runs_ldconfig()) result.Update(RestoreLoaderCache(layout, journal));
  for (const stored::CacheSwap& swap : journal.cache_swaps()) result.Update(UndoSwap(swap));
  // Also those that were found undone: whoever undid them may have died before its sync.
  result.Update(SyncLivePaths(layout, journal));
  if (journal.reloads_systemd())
    result.Update(Systemctl({"daemon-reload"}, std::chrono::minutes(5)).status());
  // Even after a failed undo, serving is better than not.
  result.Update(ResumeServices(journal));
  if (const auto manager = journal.runs_packages() ? PackageManager::Detect(layout) : nullptr) {
    // If this fails, the next plan gets the package manager's own complaint.
    manager->FinishInterrupted().IgnoreError();
  }
  const StatusOr<Strings> left = result.ok() ? Discard(store, journal) : result;
  if (!left.ok()) {
    return Error(left.status())
        .In("cannot undo the change")
        .Id("change.undo")
        .Fix("Remove the cause. The next apply or rollback finishes the undo first.");
  }
  for (const std::string& reason : *left) LogWarning(reason + "; it is left to `gpuform gc`");
  return OkStatus();
}

}  // namespace gpuform
