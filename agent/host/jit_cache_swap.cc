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

// Calls `act` with `path` in its pinned parent.
Status AtCache(const std::string& path, const std::function<Status(const std::string&)>& act) {
  return InPinnedFolder(Parent(path), IfMissing::kSkip, [&](const std::string& parent) {
    return act(parent + "/" + BaseName(path));
  });
}

// The old stack's output has this name while some of it is in the live folder. So an undo can tell
// whose output that folder holds: the new stack's once the kept cache has its own name.
std::string InTransit(const std::string& folder, const stored::CacheSwap& swap) {
  return KeptCache(folder, swap.from()) + ".moving";
}

Status RequireFolder(const std::string& path) {
  if (!Exists(path) || OwnerOfFolder(path)) return OkStatus();
  return Refused("the cache {} is no longer a folder", path)
      .Id("plan.stale")
      .Fix("Run the command again.");
}

Status RemoveIfEmpty(const std::string& folder) {
  if (rmdir(folder.c_str()) == 0 || errno == ENOTEMPTY || errno == ENOENT) return OkStatus();
  return SystemError("cannot remove {}", folder);
}

Status DeleteOutput(const std::string& folder) {
  ASSIGN_OR_RETURN(const SortedFiles sorted, SortJitCache(folder));
  return RemoveFiles(folder, sorted.own);
}

Status EmptyCache(const std::string& kept) {
  if (!OwnerOfFolder(kept)) return OkStatus();
  ASSIGN_OR_RETURN(const SortedFiles sorted, SortJitCache(kept));
  RETURN_IF_ERROR(RemoveFiles(kept, sorted.own));
  RETURN_IF_ERROR(RemoveFiles(kept, sorted.undecided));
  return RemoveIfEmpty(kept);
}

// In /tmp anyone can make a folder of that name, and the service would run what is in it.
bool BelongsWith(const std::string& kept, const std::string& folder) {
  const std::optional<uid_t> owner = OwnerOfFolder(kept);
  return owner && (*owner == 0 || OwnerOfFolder(folder).value_or(*owner) == *owner);
}

// Moves the output in `folder` to `kept`. A file that is there already is the better one.
Status PutAway(const std::string& folder, const std::string& kept) {
  if (!OwnerOfFolder(folder)) return OkStatus();
  ASSIGN_OR_RETURN(const SortedFiles sorted, SortJitCache(folder));
  if (sorted.own.empty()) return OkStatus();
  if (!Exists(kept) || BelongsWith(kept, folder)) {
    RETURN_IF_ERROR(MakeFolderLike(kept, folder));
    RETURN_IF_ERROR(MoveFiles(folder, kept, sorted.own));
  }
  return DeleteOutput(folder);
}

// Stopping a service can kill a build, and torch would wait for its lock for ever.
void RemoveBuildLocks(const std::string& kept) {
  Strings locks;
  for (const std::string& top : SortJitCache(kept).value_or(SortedFiles()).own) {
    if (BaseName(top) == "lock") locks.push_back(top);
    Walk(kept + "/" + top, [&](const std::string& name, const struct stat& info) {
      if (BaseName(name) == "lock" && info.st_size == 0) locks.push_back(top + "/" + name);
      return !StrContains(name, "/");
    }).IgnoreError();
  }
  RemoveFiles(kept, locks).IgnoreError();
}

// All of it, and not only the output: release 0.1.0 set whole folders aside.
Status BringBack(const std::string& kept, const std::string& folder) {
  RemoveBuildLocks(kept);
  if (!Exists(folder)) return Rename(kept, folder);
  ASSIGN_OR_RETURN(const Strings names, ListFolder(kept));
  RETURN_IF_ERROR(MoveFiles(kept, folder, names));
  return RemoveIfEmpty(kept);
}

Status TakeSwapBack(const stored::CacheSwap& swap, const std::string& folder) {
  const std::string kept = KeptCache(folder, swap.from());
  const std::string moving = InTransit(folder, swap);
  if (!swap.existed()) {
    RETURN_IF_ERROR(PutAway(folder, KeptCache(folder, swap.to())));
    if (OwnerOfFolder(folder)) RETURN_IF_ERROR(RemoveIfEmpty(folder));
  } else if (BelongsWith(kept, folder)) {
    RETURN_IF_ERROR(PutAway(folder, KeptCache(folder, swap.to())));
    RETURN_IF_ERROR(SyncFileSystem(Parent(folder)));
    RETURN_IF_ERROR(Rename(kept, moving));
  }
  return BelongsWith(moving, folder) ? BringBack(moving, folder) : OkStatus();
}

}  // namespace

std::string KeptCache(const std::string& folder, const std::string& key) {
  return Format("{}/.{}{}{}", Parent(folder), BaseName(folder), kKeptMark, key);
}

std::optional<uid_t> OwnerOfFolder(const std::string& path) {
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0 || !S_ISDIR(info.st_mode)) return std::nullopt;
  return info.st_uid;
}

Status PrepareSwap(stored::CacheSwap& swap) {
  swap.set_existed(false);
  return AtCache(swap.folder(), [&](const std::string& folder) -> Status {
    RETURN_IF_ERROR(RequireFolder(folder));
    swap.set_existed(Exists(folder));
    if (!swap.existed()) return OkStatus();
    // The live cache is newer than any that was kept for the same stack. Others' files that are in
    // the way get a name that is no stack's, under which gc lists them.
    for (const std::string& old : {KeptCache(folder, swap.from()), InTransit(folder, swap)}) {
      RETURN_IF_ERROR(EmptyCache(old));
      std::string aside = old;
      while (Exists(aside)) aside += "+";
      if (aside != old) RETURN_IF_ERROR(Rename(old, aside));
    }
    return OkStatus();
  });
}

Status Swap(const stored::CacheSwap& swap) {
  return AtCache(swap.folder(), [&](const std::string& folder) -> Status {
    RETURN_IF_ERROR(RequireFolder(folder));
    const std::string outgoing = KeptCache(folder, swap.from());
    const std::string incoming = KeptCache(folder, swap.to());
    if (swap.existed() && Exists(folder)) {
      const std::string moving = InTransit(folder, swap);
      RETURN_IF_ERROR(MakeFolderLike(moving, folder));
      RETURN_IF_ERROR(PutAway(folder, moving));
      RETURN_IF_ERROR(SyncFileSystem(moving));
      RETURN_IF_ERROR(Rename(moving, outgoing));
    } else {
      RETURN_IF_ERROR(PutAway(folder, outgoing));
    }
    if (BelongsWith(incoming, folder)) RETURN_IF_ERROR(BringBack(incoming, folder));
    return Exists(folder) ? SyncFileSystem(folder) : OkStatus();
  });
}

Status UndoSwap(const stored::CacheSwap& swap) {
  Status undone = AtCache(swap.folder(), [&](const std::string& folder) {
    if (!IsFolder(Parent(folder))) return OkStatus();
    return BetweenSyncs(Parent(folder), [&] { return TakeSwapBack(swap, folder); });
  });
  if (!IsMisleadingLink(undone)) return undone;
  // A user's link must not keep the node from its old stack.
  LogWarning(Format("the cache {} stays as it is: {}", swap.folder(), MessageOf(undone)));
  return OkStatus();
}

Status EmptyKeptCache(const std::string& kept) {
  return AtCache(kept, [](const std::string& folder) -> Status {
    RETURN_IF_ERROR(EmptyCache(folder));
    return IsFolder(Parent(folder)) ? SyncFileSystem(Parent(folder)) : OkStatus();
  });
}

}  // namespace gpuform::agent
