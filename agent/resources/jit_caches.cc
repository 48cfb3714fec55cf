#include "agent/resources/jit_caches.h"

#include <sys/stat.h>

#include "agent/host/jit_cache_layout.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/mounts.h"
#include "agent/host/reserved_paths.h"
#include "agent/host/safe_path.h"
#include "agent/inspect/jit_caches.h"
#include "agent/inspect/users.h"
#include "agent/resources/cache_compilers.h"
#include "agent/resources/folder_sync.h"
#include "agent/resources/python.h"
#include "agent/resources/resource.h"
#include "agent/resources/units.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// A variable can name any folder as a cache. Root moves only one that belongs to the service's
// user, and that holds no home, program, mount or file of gpuform's.
bool IsSafeToSwap(const NodePlan& plan, const facts::Subject& subject, const std::string& folder) {
  Strings protected_paths = {subject.user().home(), subject.working_directory(), subject.program(),
                             "/var/tmp", "/dev/shm"};
  for (const v1::Python& python : plan.stack().python()) protected_paths.push_back(python.path());
  struct stat info{};
  const bool is_users = lstat(folder.c_str(), &info) != 0 ||
                        (S_ISDIR(info.st_mode) && info.st_uid == subject.user().uid() &&
                         (info.st_mode & S_ISVTX) == 0);
  return is_users && Parent(folder) != "/" && BaseName(folder) != ".cache" &&
         FindOverlap(ReservedPaths(plan.layout()), folder).empty() &&
         MountsWithin(folder).empty() && !Any(protected_paths, [&](auto& path) {
           return IsWithin(RealPath(path).value_or(path), folder);
         });
}

// A user's own script can name any folder as a cache. One that the user could not create must be
// someone else's.
bool UserCouldCreate(uid_t uid, std::string folder) {
  struct stat info{};
  while (lstat(folder.c_str(), &info) != 0 && folder != "/") folder = Parent(folder);
  return uid == 0 || info.st_uid == uid || (info.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

// `why` ends the sentence "It ...".
void WarnOfUnswappedCache(NodePlan& plan, const facts::Cache& cache, const std::string& folder,
                          const std::string& why) {
  const auto is_same = [&](const v1::Finding& one) { return one.subject() == Printable(folder); };
  if (Any(plan.summary.findings, is_same)) return;
  plan.AddFinding(
      v1::Finding::WARNING, FindingId::kCacheStale, folder,
      Format("the cache of {} at {} stays as it is", cache.owner(), folder),
      Format("It {}. Give the service a folder of its own on this host for that cache.", why));
}

// The real folder of a cache that may be swapped. Otherwise "", with a warning if users should
// know.
std::string SwappableFolder(NodePlan& plan, const facts::Subject& subject,
                            const facts::Cache& cache) {
  const auto place = ResolveSafely(cache.folder());
  if (IsUnsafeLinkError(place.status()) && Exists(cache.folder())) {
    WarnOfUnswappedCache(plan, cache, cache.folder(),
                         "is not followed, since " + MessageOf(place.status()));
  }
  if (!place.ok()) return "";
  const std::string& folder = *place;
  const auto overlaps = [&](const stored::CacheSwap& other) {
    return !StaysInPlace(other) &&
           (IsWithin(folder, other.folder()) || IsWithin(other.folder(), folder));
  };
  if (Any(plan.state.cache_swaps, overlaps)) return "";
  if (const std::string sharing = DescribeSharing(folder, plan.layout().state); !sharing.empty()) {
    if (Exists(folder)) {
      WarnOfUnswappedCache(plan, cache, folder,
                           Format("is on {}, where other hosts may be using it", sharing));
    }
    return "";
  }
  if (IsSafeToSwap(plan, subject, folder)) return folder;
  WarnOfUnswappedCache(
      plan, cache, folder,
      "is a mount point, belongs to another user, or holds a home folder or a program");
  return "";
}

// The folders of one unit's caches that have something in them, by what a plan does with that.
struct CacheChanges {
  Strings staying;
  Strings moved;
  Strings restored;
  // Kept for a stack that the node has never had: from a canary, or from a try that failed.
  Strings waiting;
};

void AddCacheChanges(NodePlan& plan, const std::string& unit, const CacheChanges& changes) {
  const auto& [staying, moved, restored, waiting] = changes;
  if (!staying.empty()) {
    plan.AddChange(kCacheResource,
                   Format("keep the JIT caches of {} whose compilers do not change", unit),
                   staying);
  }
  if (!moved.empty()) {
    plan.AddChange(
        kCacheResource,
        Format("set aside the JIT caches of {}, for a rollback{}", unit,
               restored.empty() && waiting.empty() ? "; its next start compiles anew" : ""),
        moved);
  }
  if (!restored.empty()) {
    plan.AddChange(kCacheResource,
                   Format("bring back the JIT caches that {} had with this stack", unit), restored);
  }
  if (!waiting.empty())
    plan.AddChange(kCacheResource, "bring in the JIT caches that are ready for " + unit, waiting);
}

// A service that joins or leaves the stack must leave alone the caches that it shares with those
// that are in both stacks, as when a range of instances grows.
Strings CachesOfLastingServices(const NodePlan& plan, const ServiceState& service) {
  const auto lasts = [&](const ServiceState& one) {
    return one.stays && FindService(plan.snapshot().live_stack, one.spec.unit()) != nullptr;
  };
  Strings folders;
  if (lasts(service)) return folders;
  for (const ServiceState& other : plan.state.services) {
    if (!lasts(other) || !other.subject.has_unit()) continue;
    for (const facts::Cache& cache : CacheFolders(other.subject)) AddOnce(folders, cache.folder());
  }
  return folders;
}

bool HasCompilersOutput(const std::string& folder) {
  return !ClassifyJitCache(folder).value_or(ClassifiedFiles()).own.empty();
}

void AddCacheSwap(NodePlan& plan, const std::string& folder, const std::string& from,
                  const std::string& to) {
  stored::CacheSwap& swap = plan.state.cache_swaps.emplace_back();
  swap.set_folder(folder);
  swap.set_from(from);
  swap.set_to(to);
}

// Adds the entry for a cache that stays, and returns true, unless the plan has one or must leave
// the folder alone. `folder` has no links, and `key` is the live stack's.
bool KeepInPlace(NodePlan& plan, const facts::Subject& subject, const std::string& folder,
                 const std::string& key) {
  const auto is_same = [&](const stored::CacheSwap& one) { return one.folder() == folder; };
  if (folder.empty() || Any(plan.state.cache_swaps, is_same) ||
      !DescribeSharing(folder, plan.layout().state).empty() || !IsSafeToSwap(plan, subject, folder))
    return false;
  AddCacheSwap(plan, folder, key, key);
  return true;
}

// Plans the caches of one unit. `subject` stands for that unit. Use it once.
class CachePlanner {
 public:
  CachePlanner(NodePlan& plan, const std::string& unit, const facts::Subject& subject)
      : plan_(plan),
        unit_(unit),
        subject_(subject),
        from_(CacheKeyOf(plan.snapshot().live_stack, unit)),
        to_(CacheKeyOf(plan.stack(), unit)) {}

  // Leaves alone those of `caches` that are in `spared`.
  void Run(const std::vector<facts::Cache>& caches, const Strings& spared) {
    for (const facts::Cache& cache : caches) {
      if (Contains(spared, cache.folder())) continue;
      const std::string place = ResolveSafely(cache.folder()).value_or("");
      const Strings owners = OwnersOfFolder(caches, cache);
      // What was kept for the new stack itself has all that it needs, so it is worth a swap.
      const bool stays = from_ == to_ || (SuitsNewStack(plan_.snapshot().live_stack, owners) &&
                                          !HasKept(place, to_));
      if (!stays) {
        Swap(cache, owners);
      } else if (KeepInPlace(plan_, subject_, place, from_) && from_ != to_ &&
                 HasCompilersOutput(place)) {
        changes_.staying.push_back(place);
      }
    }
    AddCacheChanges(plan_, unit_, changes_);
    const bool is_new = FindService(plan_.snapshot().live_stack, unit_) == nullptr;
    plan_.summary.starts_cold |= (is_new || !changes_.moved.empty()) && changes_.restored.empty() &&
                                 changes_.waiting.empty();
  }

 private:
  bool SuitsNewStack(const v1::Stack& stack, const Strings& owners) const {
    return OutputStaysValid(stack, plan_.stack(), unit_, owners);
  }

  bool HasKept(const std::string& folder, const std::string& key) const {
    return !folder.empty() && OwnerOfFolder(KeptCachePath(folder, key)) == subject_.user().uid();
  }

  // A cache that stays through some changes is kept under the key of the last stack that had it. So
  // the new stack may find its cache under the key of another generation.
  std::string KeyToBringBack(const std::string& folder, const Strings& owners) const {
    if (HasKept(folder, to_)) return to_;
    const auto& generations = plan_.snapshot().generations;
    for (auto one = generations.rbegin(); one != generations.rend(); ++one) {
      const std::string key = CacheKeyOf(one->stack(), unit_);
      if (key != from_ && HasKept(folder, key) && SuitsNewStack(one->stack(), owners)) return key;
    }
    return to_;
  }

  void Swap(const facts::Cache& cache, const Strings& owners) {
    const std::string folder = SwappableFolder(plan_, subject_, cache);
    if (folder.empty()) return;
    const std::string to = KeyToBringBack(folder, owners);
    const std::string kept = KeptCachePath(folder, to);
    const bool has_kept = HasKept(folder, to);
    if (!has_kept && !UserCouldCreate(subject_.user().uid(), folder)) return;
    // The kept cache is another user's. The swap tells that from the owner of the live cache, so
    // without a live cache it must not be tried.
    if (!has_kept && !Exists(folder) && Exists(kept)) return;
    // Another unit that shares the folder may have had no need of a swap.
    std::erase_if(plan_.state.cache_swaps, [&](auto& one) { return one.folder() == folder; });
    AddCacheSwap(plan_, folder, from_, to);
    if (HasCompilersOutput(folder)) changes_.moved.push_back(folder);
    if (has_kept && !ListFolder(kept).value_or(Strings()).empty())
      (HasHadCacheKey(plan_.snapshot(), unit_, to) ? changes_.restored : changes_.waiting)
          .push_back(folder);
    if (!Contains(plan_.next_node.cache_folders(), folder))
      plan_.next_node.add_cache_folders(folder);
  }

  NodePlan& plan_;
  const std::string& unit_;
  const facts::Subject& subject_;
  // The keys of the live stack and of the new one.
  const std::string from_;
  const std::string to_;
  CacheChanges changes_;
};

// The operator's unit cannot be read until it is back, so its record names its user and caches.
void PlanCachesOfReturningUnit(NodePlan& plan, const std::string& unit, const Strings& spared) {
  const std::optional<ReplacedUnit> replaced = ReplacedUnitOf(plan, unit);
  if (!replaced) return;
  facts::Subject subject;
  *subject.mutable_user() = UserWithId(replaced->uid, false);
  subject.set_program(replaced->program);
  std::vector<facts::Cache> caches;
  for (const auto& [folder, owner] : replaced->caches) {
    caches.emplace_back().set_folder(folder);
    caches.back().set_owner(owner);
  }
  CachePlanner(plan, unit, subject).Run(caches, spared);
}

Strings FoldersOfSwap(const Layout& /*layout*/, const stored::CacheSwap& swap) {
  return {swap.folder(), Parent(swap.folder())};
}

constexpr StepDefinition<stored::CacheSwap> kCacheSwapStep = {
    .name = kCacheSwapStepName,
    .order = StepOrder::kCaches,
    .take = [](const StepContext&, const stored::CacheSwap& swap) { return SwapCache(swap); },
    .undo = [](const StepContext&, const stored::CacheSwap& swap) { return UndoSwap(swap); },
    .folders = FoldersOfSwap};

Status AddCacheSwapSteps(NodePlan& plan) {
  for (stored::CacheSwap& swap : plan.state.cache_swaps) {
    if (StaysInPlace(swap)) continue;
    RETURN_IF_ERROR(PrepareSwap(swap));
    // An undo must not find the caches that PrepareSwap has deleted.
    RETURN_IF_ERROR(SyncFolders(FoldersOfSwap(plan.layout(), swap)));
    plan.steps.push_back(kCacheSwapStep.With(swap));
  }
  return OkStatus();
}

}  // namespace

std::string CacheKeyOf(const v1::Stack& stack, const std::string& unit) {
  const v1::Service* service = FindService(stack, unit);
  if (service == nullptr) return "0";
  const std::string& version = ToolkitVersionOf(stack, *service);
  Sha256 key;
  key.AddField(version);
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    if (toolkit.version() == version) key.AddField(toolkit.release());
  }
  for (const v1::Python& python : stack.python()) {
    if (python.name() == service->python()) key.AddField(RecipeOf(python));
  }
  if (service->cache_epoch() != 0) key.AddField(std::to_string(service->cache_epoch()));
  return key.Finish().substr(0, 10);
}

void PlanCaches(NodePlan& plan, const ServiceState& service) {
  const std::string& unit = service.spec.unit();
  const Strings spared = CachesOfLastingServices(plan, service);
  if (service.subject.has_unit())
    CachePlanner(plan, unit, service.subject).Run(CacheFolders(service.subject), spared);
  // The unit that gpuform is about to write may have another user, or other variables.
  if (service.stays && HasCommand(service.spec)) {
    const facts::Subject planned = PlannedSubject(plan, service);
    CachePlanner(plan, unit, planned).Run(CacheFolders(planned), spared);
  }
  if (GivesUpUnit(plan, unit)) PlanCachesOfReturningUnit(plan, unit, spared);
}

void PlanUnchangedCaches(NodePlan& plan, const ServiceState& service) {
  const bool is_planned = service.stays && HasCommand(service.spec);
  if (!is_planned && !service.subject.has_unit()) return;
  const facts::Subject subject = is_planned ? PlannedSubject(plan, service) : service.subject;
  const std::string key = CacheKeyOf(plan.snapshot().live_stack, service.spec.unit());
  for (const facts::Cache& cache : CacheFolders(subject)) {
    if (BuildsWithNinja(cache.owner()) && Exists(cache.folder()))
      KeepInPlace(plan, subject, ResolveSafely(cache.folder()).value_or(""), key);
  }
}

// The swaps are planned with the restarts, since they follow from the same UnitImpact.
Resource JitCachesResource() {
  return {.add_steps = AddCacheSwapSteps, .step = kCacheSwapStep.Kind()};
}

bool HasHadCacheKey(const NodeSnapshot& node, const std::string& unit, const std::string& key) {
  return key == CacheKeyOf({}, unit) ||
         Any(node.generations, [&](auto& one) { return CacheKeyOf(one.stack(), unit) == key; });
}

}  // namespace gpuform::agent
