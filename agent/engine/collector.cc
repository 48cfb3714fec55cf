#include "agent/engine/collector.h"

#include <set>

#include "agent/engine/undo.h"
#include "agent/host/file_system.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/machine.h"
#include "agent/host/safe_path.h"
#include "agent/resources/services.h"
#include "common/file.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

class Planner {
 public:
  // Adds one change for those of `paths` that nothing uses.
  void Delete(const std::string& what, const Strings& paths) {
    v1::Change change;
    uint64_t bytes = 0;
    for (const std::string& path : paths) {
      if (const std::string reason = InUse(RealPath(path).value_or(path)); !reason.empty()) {
        *collection_.report.add_findings() = MakeFinding(
            v1::Finding::INFO, "gc.in_use", path, Format("{} is kept, since {}", path, reason), "",
            "Run gc again once that has ended.");
        continue;
      }
      bytes += DiskUsage(path);
      change.add_paths(Printable(path));
      collection_.paths.push_back(path);
    }
    if (change.paths().empty()) return;
    change.set_resource("gc");
    change.set_summary(Format("delete {}, freeing at least {}", what, HumanBytes(bytes)));
    *collection_.report.add_changes() = change;
  }

  Collection& collection() { return collection_; }

 private:
  // Empty if nothing uses it.
  std::string InUse(const std::string& folder) const {
    const auto file = mapped_.lower_bound(folder + "/");
    if (file != mapped_.end() && IsWithin(file->first, folder))
      return Format("{} has loaded {}", file->second, file->first);
    const Strings mounts = MountsWithin(folder);
    return mounts.empty() ? "" : "something is mounted on " + mounts.front();
  }

  const std::map<std::string, std::string> mapped_ = MappedFiles();
  Collection collection_;
};

Status Forget(Store& store, const Records& records, const Collection& collection,
              const stored::Journal& journal) {
  stored::Node node = records.node;
  node.clear_owned();
  for (const stored::Owned& owned : records.node.owned()) {
    if (!Contains(collection.paths, owned.original().kept_at())) *node.add_owned() = owned;
  }
  return store.Atomically([&] {
    for (const uint32_t number : collection.generations)
      RETURN_IF_ERROR(store.DeleteGeneration(number));
    for (const std::string& path : collection.paths) RETURN_IF_ERROR(store.DeleteTree(path));
    RETURN_IF_ERROR(store.Put(node));
    return store.Put(journal);
  });
}

}  // namespace

Collection PlanCollection(const Layout& layout, const Records& records, uint32_t keep) {
  Planner planner;
  Collection& collection = planner.collection();
  std::set<std::string> trees;
  for (const auto& [version, folder] : records.node.trees()) trees.insert(folder);
  std::set<std::string> blobs;
  // Generation 0 can always be returned to.
  std::set<std::string> cache_keys = {"0"};
  Strings forgotten;
  for (auto one = records.generations.rbegin(); one != records.generations.rend(); ++one) {
    const bool active = one->number() == records.node.generation();
    if (!active && keep == 0) {
      collection.generations.push_back(one->number());
      forgotten.insert(forgotten.begin(), std::to_string(one->number()));
      continue;
    }
    keep -= active ? 0 : 1;
    trees.insert(one->trees().begin(), one->trees().end());
    for (const v1::Toolkit& toolkit : one->stack().toolkits()) {
      for (const v1::Artifact& artifact : toolkit.artifacts()) blobs.insert(artifact.sha256());
    }
    for (const v1::Python& python : one->stack().python()) {
      blobs.insert(python.installer().sha256());
      for (const v1::Wheel& wheel : python.wheels()) blobs.insert(wheel.sha256());
    }
    for (const v1::Service& service : one->stack().services())
      cache_keys.insert(CacheKeyOf(one->stack(), service.unit()));
  }
  if (!forgotten.empty()) {
    v1::Change& change = *collection.report.add_changes();
    change.set_resource("gc");
    change.set_summary(
        Format("forget generation{} {}", forgotten.size() == 1 ? "" : "s", Join(forgotten)));
  }

  for (const stored::Tree& tree : records.trees) {
    if (!trees.contains(tree.folder()))
      planner.Delete("the tree " + tree.folder(), {tree.folder()});
  }
  Strings unused;
  for (const std::string& name : ListFolder(layout.Blobs()).value_or(Strings())) {
    if (IsSha256(name) ? !blobs.contains(name) : !IsBeingWritten(layout.Blob(name)))
      unused.push_back(layout.Blob(name));
  }
  planner.Delete(Count(unused.size(), "archive"), unused);
  Strings caches;
  for (const std::string& folder : records.node.cache_folders()) {
    if (IsMisleadingLink(PlaceOf(folder).status())) continue;
    const std::string start = BaseName(KeptCache(folder, ""));
    for (const std::string& name : ListFolder(Parent(folder)).value_or(Strings())) {
      if (name.starts_with(start) && !cache_keys.contains(name.substr(start.size())))
        caches.push_back(Parent(folder) + "/" + name);
    }
  }
  planner.Delete(Count(caches.size(), "JIT cache") + " of forgotten generations", caches);
  for (const stored::Owned& owned : records.node.owned()) {
    if (owned.retired().empty() || !owned.original().has_kept_at()) continue;
    planner.Delete(
        Format("the retired {} for good, so that no rollback can bring it back", owned.path()),
        {owned.original().kept_at()});
  }

  Sha256 token;
  token.AddField(std::to_string(records.node.changes()) + Join(forgotten));
  for (const std::string& path : collection.paths) token.AddField(path);
  collection.report.mutable_plan()->set_token(token.Finish());
  return collection;
}

Status Collect(Store& store, const Records& records, const Collection& collection) {
  // To undo a journal is to delete its new trees, so whoever finds this one finishes the work.
  stored::Journal journal;
  journal.set_actor("gpuform gc");
  journal.set_started_at(Timestamp());
  Strings unnameable;
  for (const std::string& path : collection.paths)
    (Printable(path) == path ? *journal.add_new_trees() : unnameable.emplace_back()) = path;

  Status forgotten = Forget(store, records, collection, journal);
  if (IdOf(forgotten) == "disk.full") {
    // This is what gc is for. Trees and archives can go first, since they are checked before use.
    for (const std::string& path : collection.paths) {
      if (!Mentions(path, kKeptMark)) RemoveTree(path).IgnoreError();
    }
    forgotten = Forget(store, records, collection, journal);
  }
  RETURN_IF_ERROR(forgotten);
  const StatusOr<Strings> left = Discard(store, journal);
  if (left.ok() && left->empty()) {
    for (const std::string& path : unnameable) {
      RETURN_IF_ERROR(InPinnedFolder(Parent(path), IfMissing::kSkip, [&](const std::string& in) {
        return RemoveTree(in + "/" + BaseName(path));
      }));
    }
    return OkStatus();
  }
  return (left.ok() ? Failed("{}", JoinSome(*left)) : Error(left.status()))
      .In("gc has not deleted everything")
      .Fix("Remove the cause, and run gc again.");
}

}  // namespace gpuform
