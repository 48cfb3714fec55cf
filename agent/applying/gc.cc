#include "agent/applying/gc.h"

#include "agent/applying/disposal.h"
#include "agent/host/safe_path.h"
#include "agent/planning/node_policy.h"
#include "agent/state/journal.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// What was set aside is judged by the path that it stood at.
std::string StoodAt(const std::string& kept) {
  const std::string name = BaseName(kept);
  const size_t mark = name.rfind(kKeptMark);
  if (mark == std::string::npos) return kept;
  const size_t dots = name.ends_with(kDoomedMark) ? 2 : 1;
  return Parent(kept) + "/" + name.substr(dots, mark - dots);
}

Status Forget(Store& store, const Records& records, const GcPlan& gc,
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

// Archives and trees are checked before use, so they can go before the records say so.
void MakeRoom(const Layout& layout, const GcPlan& gc) {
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
    ASSIGN_OR_RETURN(const std::string place, PlaceOf(StoodAt(path)));
    RETURN_IF_ERROR(policy.CheckPlace(place, "delete " + path));
  }
  return OkStatus();
}

Status RunGc(Store& store, const Layout& layout, const Records& records, const GcPlan& gc) {
  // Recovery deletes what a journal names, so whoever finds this one finishes the work.
  stored::Journal journal = StartJournal("gpuform gc", stored::Journal::DELETING);
  // The journal's paths must be UTF-8, and a user's folder need not be.
  Strings unnameable;
  for (const std::string& path : gc.paths)
    (Printable(path) == path ? *journal.add_new_trees() : unnameable.emplace_back()) = path;
  journal.mutable_records()->Assign(gc.rescues.begin(), gc.rescues.end());
  journal.mutable_kept_caches()->Assign(gc.caches.begin(), gc.caches.end());

  Status forgotten = Forget(store, records, gc, journal);
  if (IdOf(forgotten) == FindingId::kDiskFull) {
    MakeRoom(layout, gc);
    forgotten = Forget(store, records, gc, journal);
  }
  RETURN_IF_ERROR(forgotten);
  const StatusOr<Strings> left = Discard(store, layout, journal);
  if (left.ok() && left->empty()) {
    for (const std::string& path : unnameable) RETURN_IF_ERROR(Delete(path));
    return OkStatus();
  }
  return (left.ok() ? Failed("{}", JoinSome(*left)) : Error(left.status()))
      .In("gc has not deleted everything")
      .Fix("Remove the cause, and run gc again.");
}

}  // namespace gpuform::agent
