#include "agent/applying/gc_plan.h"

#include <set>

#include "agent/host/file_system.h"
#include "agent/host/jit_cache_layout.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/machine.h"
#include "agent/host/mounts.h"
#include "agent/host/safe_path.h"
#include "agent/inspect/local_files.h"
#include "agent/resources/driver_sets.h"
#include "agent/resources/jit_caches.h"
#include "agent/resources/stale_runs.h"
#include "common/file.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/python_blobs.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// A folder with more files than this is named as a whole.
constexpr size_t kMaxFilesNamed = 20;

// The active generation, its `keep` nearest ancestors, to which successive rollbacks return, and
// the `keep` newest other generations, which are usually those same ancestors.
std::set<uint32_t> GenerationsToKeep(const Records& records, uint32_t keep) {
  std::set<uint32_t> kept;
  const stored::Generation* one = records.Generation(records.node.generation());
  for (; one != nullptr && kept.size() <= keep; one = records.Generation(one->parent()))
    kept.insert(one->number());
  for (auto other = records.generations.rbegin(); other != records.generations.rend(); ++other) {
    if (other->number() == records.node.generation() || keep == 0) continue;
    kept.insert(other->number());
    --keep;
  }
  return kept;
}

uint64_t DiskUsageOf(const std::string& root, const Strings& paths) {
  uint64_t bytes = 0;
  for (const std::string& path : paths) bytes += DiskUsage(root + "/" + path);
  return bytes;
}

// The files at or below `root`/`path`, as a person would have them listed.
Strings ListFilesForUser(const std::string& root, const std::string& path) {
  Strings files;
  if (OwnerOfFolder(root + "/" + path)) {
    Walk(root + "/" + path, [&](const std::string& name, const struct stat& info) {
      if (!S_ISDIR(info.st_mode)) files.push_back(path + "/" + name);
      return true;
    }).IgnoreError();
  }
  if (files.empty()) return {path};
  if (files.size() <= kMaxFilesNamed) return files;
  // Many files are named by the deepest folder that holds them all.
  std::string common = Parent(files.front());
  while (!IsWithin(files.back(), common)) common = Parent(common);
  return {Format("{}/ with its {} files", common, files.size())};
}

class GcPlanner {
 public:
  GcPlanner(const Layout& layout, const Records& records, const v1::Collect& request)
      : layout_(layout), records_(records), request_(request) {}

  GcPlan Run() && {
    PlanGenerations();
    PlanTrees();
    PlanArchives();
    PlanCaches();
    PlanKeptFiles();
    PlanWhatWasSetAside();
    Sha256 token;
    token.AddField(std::to_string(records_.node.changes()));
    for (const uint32_t number : gc_.generations) token.AddField(std::to_string(number));
    for (const Strings* paths : {&gc_.paths, &gc_.caches}) token.AddField(Join(*paths));
    token.AddField(Join(plan().losses()));
    plan().set_token(token.Finish());
    return std::move(gc_);
  }

 private:
  v1::Plan& plan() { return *gc_.report.mutable_plan(); }

  void AddChange(const std::string& summary, const Strings& paths) {
    v1::Change& change = *gc_.report.add_changes();
    change.set_resource("gc");
    change.set_summary(Printable(summary));
    for (const std::string& path : paths) change.add_paths(Printable(path));
  }

  void AddDeletionLine(const std::string& what, const Strings& paths, uint64_t bytes) {
    if (!paths.empty())
      AddChange(Format("delete {}, freeing at least {}", what, HumanBytes(bytes)), paths);
  }

  void ListAsKept(const std::string& path, uint64_t bytes, const std::string& why) {
    v1::Kept& kept = *plan().add_kept();
    kept.set_path(Printable(path));
    kept.set_bytes(bytes);
    kept.set_why(Printable(why));
  }

  // Lists the files of others below `root` as lost if the request allows that, and else as kept at
  // `place`. Returns whether they may be deleted.
  bool PlanLocalFiles(const std::string& root, const Strings& local, const std::string& place) {
    if (local.empty()) return true;
    Strings names;
    for (const std::string& path : local)
      std::ranges::move(ListFilesForUser(root, path), std::back_inserter(names));
    if (request_.discard_local()) {
      for (const std::string& name : names) plan().add_losses(Printable(root + "/" + name));
    } else {
      ListAsKept(
          place, DiskUsageOf(root, local),
          Format("gpuform did not make {}; --discard-local deletes that", JoinSome(names, 5)));
    }
    return request_.discard_local();
  }

  // Lists `path` as kept if a mount, a process or a unit still uses it, and returns whether one
  // does.
  bool KeepIfInUse(const std::string& path) {
    const std::string real = RealPath(path).value_or(path);
    std::string reason;
    if (const Strings mounts = MountsWithin(real); !mounts.empty())
      reason = "something is mounted on " + mounts.front();
    const auto used = in_use_.contains(real) ? in_use_.find(real) : in_use_.lower_bound(real + "/");
    if (used != in_use_.end() && IsWithin(used->first, real))
      reason = Format("{} uses {}", used->second, used->first);
    for (const stored::StaleRun& run : stale_runs_) {
      if (reason.empty() && Contains(run.trees(), path))
        reason = run.unit() + " has not been restarted since that tree was live";
    }
    if (reason.empty()) return false;
    ListAsKept(path, DiskUsage(path), "it is in use");
    *gc_.report.add_findings() = MakeFinding(v1::Finding::INFO, FindingId::kGcInUse, path,
                                             Format("{} is kept, since {}", path, reason), "",
                                             "Run gc again once that has ended.");
    return true;
  }

  void PlanGenerations() {
    const std::set<uint32_t> kept = GenerationsToKeep(records_, request_.keep());
    Strings forgotten;
    for (const stored::Generation& one : records_.generations) {
      if (kept.contains(one.number())) {
        kept_generations_.push_back(&one);
      } else {
        gc_.generations.push_back(one.number());
        forgotten.push_back(std::to_string(one.number()));
      }
    }
    if (forgotten.empty()) return;
    AddChange(Format("forget generation{} {}", forgotten.size() == 1 ? "" : "s", Join(forgotten)),
              {});
  }

  void PlanTrees() {
    std::vector<const stored::Tree*> unused;
    for (const stored::Tree& tree : records_.trees) {
      const std::string& folder = tree.folder();
      if (Any(records_.node.trees(), [&](auto& live) { return live.second == folder; })) continue;
      const auto owner = std::ranges::find_if(
          kept_generations_, [&](auto* one) { return Contains(one->trees(), folder); });
      if (owner != kept_generations_.end()) {
        ListAsKept(folder, DiskUsage(folder), Format("generation {} needs it", (*owner)->number()));
      } else if (!KeepIfInUse(folder)) {
        unused.push_back(&tree);
        gc_.paths.push_back(folder);
      }
    }
    for (const stored::Tree* tree : unused) {
      const std::string& folder = tree->folder();
      const Strings local = FindLocalFiles(*tree, gc_.paths).value_or(Strings{"."});
      const std::string place = layout_.KeptFiles() + "/" + BaseName(folder);
      uint64_t bytes = DiskUsage(folder);
      if (!PlanLocalFiles(folder, local, place)) {
        gc_.rescues.push_back(*tree);
        bytes -= std::min(bytes, DiskUsageOf(folder, local));
        AddChange(Format("move what others have put into {} to {}", folder, place), {place});
      }
      AddDeletionLine("the tree " + folder, {folder}, bytes);
    }
  }

  // Generation 0 is always kept.
  Strings BlobsOfKeptDrivers() const {
    Strings blobs = BlobsOfDriver(records_.node.driver());
    for (const stored::EarlierDriver& earlier : records_.node.earlier_drivers()) {
      const bool is_kept =
          Contains(earlier.generations(), 0U) || Any(kept_generations_, [&](auto* one) {
            return Contains(earlier.generations(), one->number());
          });
      if (!is_kept) continue;
      std::ranges::move(BlobsOfDriver(earlier.set()), std::back_inserter(blobs));
      // A package that outlived this set was saved with a later one.
      for (DriverPackage package : earlier.set().packages()) {
        FindKeptBlob(layout_, records_.node, package);
        blobs.push_back(package.sha256());
      }
    }
    return blobs;
  }

  void PlanArchives() {
    std::set<std::string> needed;
    for (const stored::Generation* one : kept_generations_) {
      for (const v1::Artifact& artifact : ArchivesOf(one->stack()))
        needed.insert(artifact.sha256());
      for (const v1::Python& python : one->stack().python()) {
        for (const PythonBlob& blob : BlobsOf(python)) needed.insert(blob.sha256);
      }
    }
    for (const std::string& blob : BlobsOfKeptDrivers()) needed.insert(blob);
    Strings unused;
    uint64_t freed = 0;
    uint64_t kept = 0;
    for (const std::string& name : ListFolder(layout_.Blobs()).value_or(Strings())) {
      const std::string path = layout_.Blob(name);
      const bool stays = IsSha256(name) ? needed.contains(name) : IsBeingWritten(path);
      (stays ? kept : freed) += DiskUsage(path);
      if (!stays) unused.push_back(path);
    }
    if (kept != 0)
      ListAsKept(layout_.Blobs(), kept, "a repair or a rollback builds from these archives");
    AddDeletionLine(Count(unused.size(), "archive"), unused, freed);
    gc_.paths.insert(gc_.paths.end(), unused.begin(), unused.end());
  }

  void PlanCaches() {
    // Generation 0 can always be returned to.
    std::set<std::string> keys = {"0"};
    for (const stored::Generation* one : kept_generations_) {
      for (const v1::Service& service : one->stack().services())
        keys.insert(CacheKeyOf(one->stack(), service.unit()));
    }
    Strings deleted;
    uint64_t bytes = 0;
    for (const std::string& folder : records_.node.cache_folders()) {
      if (IsUnsafeLinkError(ResolveParentSafely(folder).status()) ||
          !DescribeSharing(folder, layout_.state).empty())
        continue;
      const std::string start = BaseName(KeptCachePath(folder, ""));
      for (const std::string& name : ListFolder(Parent(folder)).value_or(Strings())) {
        const std::string kept = Parent(folder) + "/" + name;
        if (!name.starts_with(start) || !OwnerOfFolder(kept)) continue;
        if (keys.contains(name.substr(start.size()))) {
          ListAsKept(kept, DiskUsage(kept), "a rollback brings this JIT cache back");
        } else if (const auto freed = PlanCache(kept)) {
          deleted.push_back(kept);
          bytes += *freed;
        }
      }
    }
    AddDeletionLine(Count(deleted.size(), "JIT cache") + " of forgotten generations", deleted,
                    bytes);
  }

  // Plans to delete a JIT cache that was set aside. Returns the bytes that this frees, or nothing
  // if the whole cache stays.
  std::optional<uint64_t> PlanCache(const std::string& kept) {
    const auto sorted = ClassifyJitCache(kept);
    if (!sorted.ok() || KeepIfInUse(kept)) return std::nullopt;
    const bool deletes_all = PlanLocalFiles(kept, sorted->other, kept);
    if (!deletes_all && sorted->own.empty()) return std::nullopt;
    if (deletes_all && !sorted->other.empty()) {
      gc_.paths.push_back(kept);
    } else {
      gc_.caches.push_back(kept);
    }
    return deletes_all ? DiskUsage(kept) : DiskUsageOf(kept, sorted->own);
  }

  // Plans for the files that an earlier gc or an undo has rescued.
  void PlanKeptFiles() {
    for (const std::string& name : ListFolder(layout_.KeptFiles()).value_or(Strings())) {
      const std::string folder = layout_.KeptFiles() + "/" + name;
      if (KeepIfInUse(folder) ||
          !PlanLocalFiles(folder, ListFolder(folder).value_or(Strings{"."}), folder))
        continue;
      gc_.paths.push_back(folder);
      AddDeletionLine(folder, {folder}, DiskUsage(folder));
    }
  }

  // Plans for retired toolkits, and for what was at a path before gpuform took it over.
  void PlanWhatWasSetAside() {
    for (const stored::Owned& owned : records_.node.owned()) {
      const std::string& kept = owned.original().kept_at();
      if (kept.empty() || !Exists(kept)) continue;
      const uint64_t bytes = DiskUsage(kept);
      const auto user = std::ranges::find_if(kept_generations_, [&](const stored::Generation* one) {
        return Any(one->stack().toolkits(),
                   [&](auto& toolkit) { return toolkit.version() == owned.retired(); });
      });
      if (owned.retired().empty()) {
        ListAsKept(kept, bytes,
                   Format("it was at {}, and is put back when gpuform stops managing that path",
                          owned.path()));
      } else if (user != kept_generations_.end()) {
        ListAsKept(kept, bytes, Format("generation {} needs it", (*user)->number()));
      } else if (!request_.discard_local()) {
        ListAsKept(kept, bytes,
                   Format("it is the retired {}; --discard-local deletes that", owned.path()));
      } else if (!KeepIfInUse(kept)) {
        plan().add_losses(
            Printable(Format("{}: the retired {} ({})", kept, owned.path(), HumanBytes(bytes))));
        gc_.paths.push_back(kept);
        AddDeletionLine(
            Format("the retired {} for good, so that no rollback can bring it back", owned.path()),
            {kept}, bytes);
      }
    }
  }

  const Layout& layout_;
  const Records& records_;
  const v1::Collect& request_;
  // The paths that processes have open or mapped, each with a process that does.
  const std::map<std::string, std::string> in_use_ = PathsInUse();
  const std::vector<stored::StaleRun> stale_runs_ = StaleRunsOf(records_.node);

  std::vector<const stored::Generation*> kept_generations_;
  GcPlan gc_;
};

}  // namespace

GcPlan PlanGc(const Layout& layout, const Records& records, const v1::Collect& request) {
  return GcPlanner(layout, records, request).Run();
}

}  // namespace gpuform::agent
