#include "agent/applying/disposal.h"

#include <set>

#include "agent/host/file_classifier.h"
#include "agent/host/file_system.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/safe_path.h"
#include "agent/inspect/local_files.h"
#include "agent/resources/folder_sync.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

std::string DeletingNameOf(const std::string& path) {
  if (path.ends_with(kDeletingSuffix)) return path;
  return Format("{}/.{}{}", Parent(path), BaseName(path), kDeletingSuffix);
}

// Durably moves the files that others have put into `tree` to Layout::KeptFiles.
Status RescueLocalFiles(const Layout& layout, const stored::Tree& tree,
                        const Strings& trees_to_delete) {
  const std::string& root = tree.folder();
  const std::string kept = layout.KeptFiles() + "/" + BaseName(root);
  ASSIGN_OR_RETURN(const Strings local, FindLocalFiles(tree, trees_to_delete));
  if (!local.empty()) {
    RETURN_IF_ERROR(MakeFolders(layout.KeptFiles()));
    RETURN_IF_ERROR(MakeFolderLike(kept, root));
    RETURN_IF_ERROR(MoveFiles(root, kept, local));
  }
  if (!Exists(kept)) return OkStatus();
  RETURN_IF_ERROR(SyncFileSystem(kept));
  const auto is_left = [&](auto& path) { return Exists(root + "/" + path); };
  return Any(local, is_left)
             ? Failed("cannot move others' files out of {}: {} has files of the same names", root,
                      kept)
             : OkStatus();
}

// Deletes one of the journal's paths. If it has a record there, others' files are rescued first.
Status RescueAndDelete(const Layout& layout, const stored::Journal& journal,
                       const std::string& path) {
  const auto record = std::ranges::find(journal.records(), path, &stored::Tree::folder);
  if (record != journal.records().end() && Exists(path)) {
    RETURN_IF_ERROR(RescueLocalFiles(layout, *record,
                                     {journal.new_trees().begin(), journal.new_trees().end()}));
    // The tree is renamed first. Half deleted, it might lack its list of files, and a second try
    // would then rescue all that is left as someone else's.
    RETURN_IF_ERROR(RemoveTree(DeletingNameOf(path)));
    RETURN_IF_ERROR(Rename(path, DeletingNameOf(path)));
  }
  return DeleteOrMarkPath(path);
}

}  // namespace

Status DeleteOrMarkPath(const std::string& path) {
  return InPinnedFolder(Parent(path), IfMissing::kSkip, [&](const std::string& folder) -> Status {
    const std::string there = folder + "/" + BaseName(path);
    const std::string renamed = DeletingNameOf(there);
    if (Exists(there) && !RemoveTree(there).ok()) RETURN_IF_ERROR(Rename(there, renamed));
    return Exists(renamed) ? RemoveTree(renamed) : OkStatus();
  });
}

StatusOr<Strings> DeleteJournalPaths(Store& store, const Layout& layout,
                                     const stored::Journal& journal) {
  // If a power cut took the journal back, the records would name trees that are deleted here.
  RETURN_IF_ERROR(store.Sync());
  Strings folders;
  Strings failed;
  for (const std::string& path : journal.new_trees()) {
    folders.push_back(Parent(path));
    if (!RescueAndDelete(layout, journal, path).ok()) failed.push_back(path);
  }
  Strings reasons;
  for (const std::string& cache : journal.kept_caches()) {
    Status emptied = EmptyKeptCache(cache);
    if (!emptied.ok()) emptied = EmptyKeptCache(cache);
    if (!emptied.ok()) reasons.push_back(MessageOf(emptied));
  }
  // What still cannot be deleted is recorded as a tree, so that gc finds it.
  std::vector<stored::Tree> left;
  for (const std::string& path : failed) {
    // Deleting the other paths may have freed the space that a rescue needs.
    const Status deleted = RescueAndDelete(layout, journal, path);
    if (deleted.ok()) continue;
    reasons.push_back(MessageOf(deleted));
    const auto record = std::ranges::find(journal.records(), path, &stored::Tree::folder);
    if (record != journal.records().end() && Exists(path)) {
      left.push_back(*record);
    } else if (!IsSha256(BaseName(path))) {
      // gc finds archives by itself, and one may be wanted again by then.
      left.emplace_back().set_folder(Exists(path) ? path : DeletingNameOf(path));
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
