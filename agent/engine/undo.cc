#include "agent/engine/undo.h"

#include "agent/engine/disposal.h"
#include "agent/engine/restarter.h"
#include "agent/host/alternatives.h"
#include "agent/host/entry.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/ldconfig.h"
#include "agent/host/log.h"
#include "agent/host/systemd_reload.h"
#include "agent/resources/carries.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

Status RestoreLoaderCache(const Layout& layout, const stored::Journal& journal) {
  // An ldconfig that was cut short leaves this.
  if (const std::string half = layout.LoaderCache() + "~"; Exists(half))
    RETURN_IF_ERROR(RemoveTree(half));
  const bool same =
      Sha256OfFile(layout.LoaderCache()).value_or("") == journal.loader_cache_sha256();
  return same ? OkStatus() : RunLdconfig();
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

Status Undo(Store& store, const Layout& layout, const stored::Journal& journal) {
  // Its writer may have died before it synced the journal, which must outlast what is done here.
  Status result = store.Sync();
  // One step that cannot be undone is no reason to leave the others.
  result.Update(StopServices(journal, [](const auto&) {}));
  for (auto step = journal.steps().rbegin(); step != journal.steps().rend(); ++step) {
    result.Update(UndoStep(*step));
  }
  for (const stored::Carry& carry : journal.carries()) result.Update(CarryBack(carry));
  if (journal.runs_ldconfig()) result.Update(RestoreLoaderCache(layout, journal));
  for (const stored::CacheSwap& swap : journal.cache_swaps()) result.Update(UndoSwap(swap));
  // Also those that were found undone: whoever undid them may have died before its sync.
  result.Update(SyncLivePaths(layout, journal));
  if (journal.reloads_systemd()) {
    const Status reloaded = ReloadSystemdKeepingGpus();
    // The files are back, so a later reload completes the undo. The doctor asks for one.
    if (IdOf(reloaded) == kUnsafeReload) {
      LogWarning("systemd was not reloaded: " + MessageOf(reloaded));
    } else {
      result.Update(reloaded);
    }
  }
  // Even after a failed undo, serving is better than not.
  result.Update(ResumeServices(journal));
  if (const auto manager = journal.runs_packages() ? PackageManager::Detect(layout) : nullptr) {
    // If this fails, the next plan gets the package manager's own complaint.
    manager->FinishInterrupted().IgnoreError();
  }
  const StatusOr<Strings> left = result.ok() ? Discard(store, layout, journal) : result;
  if (!left.ok()) {
    return Error(left.status())
        .In("cannot undo the change")
        .Id("change.undo")
        .Fix("Remove the cause. The next apply or rollback finishes the undo first.");
  }
  for (const std::string& reason : *left) LogWarning(reason + "; it is left to `gpuform gc`");
  return OkStatus();
}

}  // namespace gpuform::agent
