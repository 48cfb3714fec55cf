#include "agent/applying/disposal.h"

#include <set>

#include "agent/host/file_sorting.h"
#include "agent/host/file_system.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/safe_path.h"
#include "agent/inspect/local_files.h"
#include "agent/resources/folder_sync.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

std::string DoomedName(const std::string& path) {
  if (path.ends_with(kDoomedMark)) return path;
  return Format("{}/.{}{}", Parent(path), BaseName(path), kDoomedMark);
}

Status RescueLocalFiles(const Layout& layout, const stored::Tree& tree, const Strings& doomed) {
  const std::string& root = tree.folder();
  const std::string kept = layout.KeptFiles() + "/" + BaseName(root);
  ASSIGN_OR_RETURN(const Strings local, FindLocalFiles(tree, doomed));
  if (!local.empty()) {
    RETURN_IF_ERROR(MakeFolders(layout.KeptFiles()));
    RETURN_IF_ERROR(MakeFolderLike(kept, root));
    RETURN_IF_ERROR(MoveFiles(root, kept, local));
  }
  if (!Exists(kept)) return OkStatus();
  RETURN_IF_ERROR(SyncFileSystem(kept));
  const auto is_left = [&](auto& path) { return Exists(root + "/" + path); };
  return Any(local, is_left) ? Failed("{} has files of the same names as {}", kept, root)
                             : OkStatus();
}

Status Dispose(const Layout& layout, const stored::Journal& journal, const std::string& path) {
  const auto record = std::ranges::find(journal.records(), path, &stored::Tree::folder);
  if (record != journal.records().end() && Exists(path)) {
    RETURN_IF_ERROR(RescueLocalFiles(layout, *record,
                                     {journal.new_trees().begin(), journal.new_trees().end()}));
    // Half deleted, it might lack its list, and then all of it would seem to be someone else's.
    RETURN_IF_ERROR(RemoveTree(DoomedName(path)));
    RETURN_IF_ERROR(Rename(path, DoomedName(path)));
  }
  return Delete(path);
}

}  // namespace

// What resists loses its name, so that half of a toolkit or a cache never comes back as the whole.
Status Delete(const std::string& path) {
  return InPinnedFolder(Parent(path), IfMissing::kSkip, [&](const std::string& folder) -> Status {
    const std::string there = folder + "/" + BaseName(path);
    const std::string doomed = DoomedName(there);
    if (Exists(there) && !RemoveTree(there).ok()) RETURN_IF_ERROR(Rename(there, doomed));
    return Exists(doomed) ? RemoveTree(doomed) : OkStatus();
  });
}

StatusOr<Strings> Discard(Store& store, const Layout& layout, const stored::Journal& journal) {
  // Were the journal itself lost to a power cut, the records would name what is deleted here.
  RETURN_IF_ERROR(store.Sync());
  Strings folders;
  Strings failed;
  for (const std::string& path : journal.new_trees()) {
    folders.push_back(Parent(path));
    if (!Dispose(layout, journal, path).ok()) failed.push_back(path);
  }
  Strings reasons;
  for (const std::string& cache : journal.kept_caches()) {
    Status emptied = EmptyKeptCache(cache);
    if (!emptied.ok()) emptied = EmptyKeptCache(cache);
    if (!emptied.ok()) reasons.push_back(MessageOf(emptied));
  }
  std::vector<stored::Tree> left;
  for (const std::string& path : failed) {
    // The others may have freed the space that it needs.
    const Status deleted = Dispose(layout, journal, path);
    if (deleted.ok()) continue;
    reasons.push_back(MessageOf(deleted));
    const auto record = std::ranges::find(journal.records(), path, &stored::Tree::folder);
    if (record != journal.records().end() && Exists(path)) {
      left.push_back(*record);
    } else if (!IsSha256(BaseName(path))) {
      // gc finds archives by itself, and one may be wanted again by then.
      left.emplace_back().set_folder(Exists(path) ? path : DoomedName(path));
    }
  }
  RETURN_IF_ERROR(SyncFolders(folders));
  RETURN_IF_ERROR(store.Atomically([&] {
    for (const stored::Tree& tree : left) RETURN_IF_ERROR(store.Put(tree));
    return store.ClearJournal();
  }));
  return reasons;
}

}  // namespace gpuform::agent
