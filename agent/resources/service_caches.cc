// Which JIT caches a change sets aside, and which it brings back.
#include <sys/stat.h>

#include "agent/host/jit_cache_layout.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/mounts.h"
#include "agent/host/own_places.h"
#include "agent/host/safe_path.h"
#include "agent/inspect/jit_caches.h"
#include "agent/resources/python.h"
#include "agent/resources/services.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// A variable may name a folder beside which root should keep nothing for the service.
bool IsTheServicesOwn(const Draft& draft, const facts::Subject& subject,
                      const std::string& folder) {
  Strings precious = {subject.user().home(), subject.working_directory(), subject.program(),
                      "/var/tmp", "/dev/shm"};
  for (const v1::Python& python : draft.stack.python()) precious.push_back(python.path());
  struct stat info{};
  const bool is_users = lstat(folder.c_str(), &info) != 0 ||
                        (S_ISDIR(info.st_mode) && info.st_uid == subject.user().uid() &&
                         (info.st_mode & S_ISVTX) == 0);
  return is_users && Parent(folder) != "/" && BaseName(folder) != ".cache" &&
         OverlapOf(OwnPlaces(draft.layout), folder).empty() && MountsWithin(folder).empty() &&
         !Any(precious,
              [&](auto& path) { return IsWithin(RealPath(path).value_or(path), folder); });
}

// A user's own script may name any folder. One that the user cannot make is someone else's.
bool CouldMake(uid_t uid, std::string folder) {
  struct stat info{};
  while (lstat(folder.c_str(), &info) != 0 && folder != "/") folder = Parent(folder);
  return uid == 0 || info.st_uid == uid || (info.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

void Leave(Draft& draft, const facts::Cache& cache, const std::string& folder,
           const std::string& why) {
  draft.AddFinding(
      v1::Finding::WARNING, "cache.stale", folder,
      Format("the cache of {} at {} stays as it is", cache.owner(), folder),
      Format("It {}. Give the service a folder of its own on this host for that cache.", why));
}

}  // namespace

std::string CacheKeyOf(const v1::Stack& stack, const std::string& unit) {
  const auto service = std::find_if(stack.services().begin(), stack.services().end(),
                                    [&](auto& one) { return one.unit() == unit; });
  if (service == stack.services().end()) return "0";
  const std::string& version =
      service->toolkit().empty() ? stack.default_toolkit() : service->toolkit();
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

void PlanCaches(Draft& draft, const ServiceDraft& service) {
  const std::string from = CacheKeyOf(draft.live_stack, service.spec.unit());
  const std::string to = CacheKeyOf(draft.stack, service.spec.unit());
  if (from == to) return;
  const uid_t uid = service.subject.user().uid();
  Strings moved;
  Strings restored;
  for (const facts::Cache& cache : CacheFolders(service.subject)) {
    const auto place = FollowSafely(cache.folder());
    if (IsMisleadingLink(place.status()) && Exists(cache.folder())) {
      Leave(draft, cache, cache.folder(), "is not followed, since " + MessageOf(place.status()));
    }
    if (!place.ok()) continue;
    const std::string& folder = *place;
    if (Any(draft.cache_swaps, [&](auto& one) {
          return IsWithin(folder, one.folder()) || IsWithin(one.folder(), folder);
        }))
      continue;
    if (const std::string sharing = SharingOf(folder, draft.layout.state); !sharing.empty()) {
      if (Exists(folder)) {
        Leave(draft, cache, folder, Format("is on {}, where other hosts may be using it", sharing));
      }
      continue;
    }
    if (!IsTheServicesOwn(draft, service.subject, folder)) {
      Leave(draft, cache, folder,
            "is a mount point or another user's, or holds a home or a program");
      continue;
    }
    const bool has_kept = OwnerOfFolder(KeptCache(folder, to)) == uid;
    if (!has_kept && !CouldMake(uid, folder)) continue;
    // Where there is no cache, only this can tell whose the kept one must be.
    if (!has_kept && !Exists(folder) && Exists(KeptCache(folder, to))) continue;
    stored::CacheSwap& swap = draft.cache_swaps.emplace_back();
    swap.set_folder(folder);
    swap.set_from(from);
    swap.set_to(to);
    if (!SortJitCache(folder).value_or(SortedFiles()).own.empty()) moved.push_back(folder);
    if (has_kept && !ListFolder(KeptCache(folder, to)).value_or(Strings()).empty())
      restored.push_back(folder);
    if (!Contains(draft.next_node.cache_folders(), folder))
      draft.next_node.add_cache_folders(folder);
  }
  if (!moved.empty())
    draft.AddChange("cache",
                    Format("set aside the JIT caches of {}, for a rollback{}", service.spec.unit(),
                           restored.empty() ? "; its next start compiles anew" : ""),
                    moved);
  if (!restored.empty())
    draft.AddChange(
        "cache",
        Format("bring back the JIT caches that {} had with this stack", service.spec.unit()),
        restored);
}

}  // namespace gpuform::agent
