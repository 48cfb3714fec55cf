#include "agent/applying/gc.h"

#include "agent/applying/disposal.h"
#include "agent/host/safe_path.h"
#include "agent/planning/node_policy.h"
#include "agent/state/journal.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The path from which `kept` was set aside. The node's policy is about that path.
std::string OriginalPathOf(const std::string& kept) {
  const std::string name = BaseName(kept);
  const size_t mark = name.rfind(kKeptMark);
  if (mark == std::string::npos) return kept;
  const size_t dots = name.ends_with(kDeletingSuffix) ? 2 : 1;
  return Parent(kept) + "/" + name.substr(dots, mark - dots);
}

// Takes what gc deletes out of the records, and stores `journal`, in one SQLite transaction.
Status RemoveFromRecords(Store& store, const Records& records, const GcPlan& gc,
                         const stored::Journal& journal) {
  stored::Node node = records.node;
  node.clear_owned();
  for (const stored::Owned& owned : records.node.owned()) {
    if (!Contains(gc.paths, owned.original().kept_at())) *node.add_owned() = owned;
  }
  return store.Atomically([&] {
    for (const uint32_t number : gc.generations) RETURN_IF_ERROR(store.DeleteGeneration(number));
    for (const std::string& path : gc.paths) RETURN_IF_ERROR(store.DeleteTree(path));
    RETURN_IF_ERROR(store.Put(node));
    return store.Put(journal);
  });
}

// On a full disk even the records cannot be written. Archives and trees are checked before each
// use, so they may be deleted while the records still name them.
void FreeSpaceForRecords(const Layout& layout, const GcPlan& gc) {
  for (const std::string& path : gc.paths) {
    const bool is_rescued = Any(gc.rescues, [&](auto& tree) { return tree.folder() == path; });
    if (is_rescued || (Parent(path) != layout.Blobs() && Parent(path) != layout.Trees())) continue;
    RemoveTree(path).IgnoreError();
  }
}

}  // namespace

Status EnforcePolicyOnGc(const Layout& layout, const GcPlan& gc) {
  if (gc.report.changes().empty()) return OkStatus();
  ASSIGN_OR_RETURN(const NodePolicy policy, NodePolicy::Load(layout));
  RETURN_IF_ERROR(policy.CheckWritable("delete anything"));
  Strings paths = gc.paths;
  paths.insert(paths.end(), gc.caches.begin(), gc.caches.end());
  for (const std::string& path : paths) {
    if (IsWithin(path, layout.store) || IsWithin(path, layout.state)) continue;
    ASSIGN_OR_RETURN(const std::string place, ResolveParentSafely(OriginalPathOf(path)));
    RETURN_IF_ERROR(policy.CheckPlace(place, "delete " + path));
  }
  return OkStatus();
}

Status RunGc(Store& store, const Layout& layout, const Records& records, const GcPlan& gc) {
  // Recovery deletes what a journal names, so whoever finds this one finishes the work.
  stored::Journal journal = StartJournal("gpuform gc", stored::Journal::DELETING);
  // The journal's paths must be UTF-8, and a user's folder need not be.
  Strings not_utf8;
  for (const std::string& path : gc.paths) {
    if (Printable(path) == path) {
      journal.add_new_trees(path);
    } else {
      not_utf8.push_back(path);
    }
  }
  journal.mutable_records()->Assign(gc.rescues.begin(), gc.rescues.end());
  journal.mutable_kept_caches()->Assign(gc.caches.begin(), gc.caches.end());

  Status removed = RemoveFromRecords(store, records, gc, journal);
  if (IdOf(removed) == FindingId::kDiskFull) {
    FreeSpaceForRecords(layout, gc);
    removed = RemoveFromRecords(store, records, gc, journal);
  }
  RETURN_IF_ERROR(removed);
  const StatusOr<Strings> left = DeleteJournalPaths(store, layout, journal);
  if (left.ok() && left->empty()) {
    for (const std::string& path : not_utf8) RETURN_IF_ERROR(DeleteOrMarkPath(path));
    return OkStatus();
  }
  return (left.ok() ? Failed("{}", JoinSome(*left)) : Error(left.status()))
      .In("gc has not deleted everything")
      .Fix("Make those paths deletable, and run gc again.");
}

}  // namespace gpuform::agent
