#include "agent/host/jit_cache_swap.h"

#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/file_system.h"
#include "agent/host/jit_cache_layout.h"
#include "agent/host/layout.h"
#include "agent/host/log.h"
#include "agent/host/safe_path.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Calls `act` with a name for `path` that goes through its pinned parent.
Status WithPinnedCache(const std::string& path,
                       const std::function<Status(const std::string&)>& act) {
  return InPinnedFolder(Parent(path), IfMissing::kSkip, [&](const std::string& parent) {
    return act(parent + "/" + BaseName(path));
  });
}

// The old stack's kept cache has this name while files are moving between it and the live folder.
// So an undo can tell whose output the live folder holds: it is the new stack's only once the kept
// cache has its final name.
std::string InTransitPath(const std::string& folder, const stored::CacheSwap& swap) {
  return KeptCachePath(folder, swap.from()) + ".moving";
}

Status RequireFolder(const std::string& path) {
  if (!Exists(path) || OwnerOfFolder(path)) return OkStatus();
  return Refused("the cache {} is no longer a folder", path)
      .Id(FindingId::kPlanStale)
      .Fix("Run the command again.");
}

Status RemoveIfEmpty(const std::string& folder) {
  if (rmdir(folder.c_str()) == 0 || errno == ENOTEMPTY || errno == ENOENT) return OkStatus();
  return SystemError("cannot remove {}", folder);
}

Status DeleteOutput(const std::string& folder) {
  ASSIGN_OR_RETURN(const ClassifiedFiles files, ClassifyJitCache(folder));
  return RemoveFiles(folder, files.own);
}

Status EmptyCache(const std::string& kept) {
  if (!OwnerOfFolder(kept)) return OkStatus();
  ASSIGN_OR_RETURN(const ClassifiedFiles files, ClassifyJitCache(kept));
  RETURN_IF_ERROR(RemoveFiles(kept, files.own));
  RETURN_IF_ERROR(RemoveFiles(kept, files.undecided));
  return RemoveIfEmpty(kept);
}

// Whether a kept cache belongs to root or to the live cache's owner. In /tmp anyone can make a
// folder of that name, and the service would run the code in it.
bool HasTrustedOwner(const std::string& kept, const std::string& folder) {
  const std::optional<uid_t> owner = OwnerOfFolder(kept);
  return owner && (*owner == 0 || OwnerOfFolder(folder).value_or(*owner) == *owner);
}

// Moves the output in `folder` to `kept`. Where both have a file, the kept one stays.
Status SetOutputAside(const std::string& folder, const std::string& kept) {
  if (!OwnerOfFolder(folder)) return OkStatus();
  ASSIGN_OR_RETURN(const ClassifiedFiles files, ClassifyJitCache(folder));
  if (files.own.empty()) return OkStatus();
  if (!Exists(kept) || HasTrustedOwner(kept, folder)) {
    RETURN_IF_ERROR(MakeFolderLike(kept, folder));
    RETURN_IF_ERROR(MoveFiles(folder, kept, files.own));
  }
  return DeleteOutput(folder);
}

// Stopping a service can kill a build, and torch would wait for its lock for ever.
void RemoveBuildLocks(const std::string& kept) {
  Strings locks;
  for (const std::string& top : ClassifyJitCache(kept).value_or(ClassifiedFiles()).own) {
    if (BaseName(top) == "lock") locks.push_back(top);
    Walk(kept + "/" + top, [&](const std::string& name, const struct stat& info) {
      if (BaseName(name) == "lock" && info.st_size == 0) locks.push_back(top + "/" + name);
      return !StrContains(name, "/");
    }).IgnoreError();
  }
  RemoveFiles(kept, locks).IgnoreError();
}

// Moves everything back, and not only compilers' output: release 0.1.0 set whole folders aside.
Status RestoreKeptCache(const std::string& kept, const std::string& folder) {
  RemoveBuildLocks(kept);
  if (!Exists(folder)) return Rename(kept, folder);
  ASSIGN_OR_RETURN(const Strings names, ListFolder(kept));
  RETURN_IF_ERROR(MoveFiles(kept, folder, names));
  return RemoveIfEmpty(kept);
}

Status UndoPinnedSwap(const stored::CacheSwap& swap, const std::string& folder) {
  const std::string kept = KeptCachePath(folder, swap.from());
  const std::string moving = InTransitPath(folder, swap);
  if (!swap.existed()) {
    RETURN_IF_ERROR(SetOutputAside(folder, KeptCachePath(folder, swap.to())));
    if (OwnerOfFolder(folder)) RETURN_IF_ERROR(RemoveIfEmpty(folder));
  } else if (HasTrustedOwner(kept, folder)) {
    RETURN_IF_ERROR(SetOutputAside(folder, KeptCachePath(folder, swap.to())));
    RETURN_IF_ERROR(SyncFileSystem(Parent(folder)));
    RETURN_IF_ERROR(Rename(kept, moving));
  }
  return HasTrustedOwner(moving, folder) ? RestoreKeptCache(moving, folder) : OkStatus();
}

}  // namespace

std::string KeptCachePath(const std::string& folder, const std::string& key) {
  return Format("{}/.{}{}{}", Parent(folder), BaseName(folder), kKeptMark, key);
}

std::optional<uid_t> OwnerOfFolder(const std::string& path) {
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0 || !S_ISDIR(info.st_mode)) return std::nullopt;
  return info.st_uid;
}

Status PrepareSwap(stored::CacheSwap& swap) {
  swap.set_existed(false);
  return WithPinnedCache(swap.folder(), [&](const std::string& folder) -> Status {
    RETURN_IF_ERROR(RequireFolder(folder));
    swap.set_existed(Exists(folder));
    if (!swap.existed()) return OkStatus();
    // The live cache is newer than any that was kept for the same stack, so empty that. If others'
    // files remain in it, give it a name that belongs to no stack, under which gc lists it.
    for (const std::string& old :
         {KeptCachePath(folder, swap.from()), InTransitPath(folder, swap)}) {
      RETURN_IF_ERROR(EmptyCache(old));
      std::string aside = old;
      while (Exists(aside)) aside += "+";
      if (aside != old) RETURN_IF_ERROR(Rename(old, aside));
    }
    return OkStatus();
  });
}

Status SwapCache(const stored::CacheSwap& swap) {
  return WithPinnedCache(swap.folder(), [&](const std::string& folder) -> Status {
    RETURN_IF_ERROR(RequireFolder(folder));
    const std::string outgoing = KeptCachePath(folder, swap.from());
    const std::string incoming = KeptCachePath(folder, swap.to());
    if (swap.existed() && Exists(folder)) {
      const std::string moving = InTransitPath(folder, swap);
      RETURN_IF_ERROR(MakeFolderLike(moving, folder));
      RETURN_IF_ERROR(SetOutputAside(folder, moving));
      RETURN_IF_ERROR(SyncFileSystem(moving));
      RETURN_IF_ERROR(Rename(moving, outgoing));
    } else {
      RETURN_IF_ERROR(SetOutputAside(folder, outgoing));
    }
    if (HasTrustedOwner(incoming, folder)) RETURN_IF_ERROR(RestoreKeptCache(incoming, folder));
    return Exists(folder) ? SyncFileSystem(folder) : OkStatus();
  });
}

Status UndoSwap(const stored::CacheSwap& swap) {
  Status undone = WithPinnedCache(swap.folder(), [&](const std::string& folder) {
    if (!IsFolder(Parent(folder))) return OkStatus();
    return RunBetweenSyncs(Parent(folder), [&] { return UndoPinnedSwap(swap, folder); });
  });
  if (!IsUnsafeLinkError(undone)) return undone;
  // A user must not be able to block the whole undo by planting a link.
  LogWarning(Format("the cache {} stays as it is: {}", swap.folder(), MessageOf(undone)));
  return OkStatus();
}

Status EmptyKeptCache(const std::string& kept) {
  return WithPinnedCache(kept, [](const std::string& folder) -> Status {
    RETURN_IF_ERROR(EmptyCache(folder));
    return IsFolder(Parent(folder)) ? SyncFileSystem(Parent(folder)) : OkStatus();
  });
}

}  // namespace gpuform::agent
