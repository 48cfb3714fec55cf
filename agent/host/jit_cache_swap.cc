#include "agent/host/jit_cache_swap.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/file_system.h"
#include "agent/host/layout.h"
#include "agent/host/log.h"
#include "agent/host/safe_path.h"
#include "common/folder.h"

namespace gpuform {
namespace {

// Calls `act` with the cache's path in its pinned parent.
Status AtCache(const stored::CacheSwap& swap,
               const std::function<Status(const std::string&)>& act) {
  return InPinnedFolder(Parent(swap.folder()), IfMissing::kSkip, [&](const std::string& parent) {
    return act(parent + "/" + BaseName(swap.folder()));
  });
}

Status RequireFolder(const std::string& path) {
  if (!Exists(path) || OwnerOfFolder(path)) return OkStatus();
  return Refused("the cache {} is no longer a folder", path)
      .Id("plan.stale")
      .Fix("Run the command again.");
}

// Keeps the live cache under `key`. One that is there already is the better one.
Status PutAway(const std::string& folder, const std::string& key) {
  if (!Exists(folder) || rmdir(folder.c_str()) == 0) return OkStatus();
  return Exists(KeptCache(folder, key)) ? RemoveTree(folder)
                                        : Rename(folder, KeptCache(folder, key));
}

// Stopping a service can kill a build, and torch would wait for its lock for ever.
Status BringBack(const std::string& kept, const std::string& folder) {
  ASSIGN_OR_RETURN(const Fd held, OpenFile(kept, O_PATH | O_DIRECTORY | O_NOFOLLOW));
  const std::string top = Format("/proc/self/fd/{}", held.get());
  Walk(top, [&](const std::string& name, const struct stat& info) {
    if (BaseName(name) == "lock" && S_ISREG(info.st_mode) && info.st_size == 0) {
      const auto parent = OpenParentInside(top, name);
      if (parent.ok()) unlinkat(parent->get(), "lock", 0);
    }
    return Split(name, "/").size() < 3;
  }).IgnoreError();
  return Rename(kept, folder);
}

// Its user may not be able to make it again.
Status MakeEmpty(const std::string& folder, const struct stat& like) {
  if (mkdir(folder.c_str(), 0) != 0) return SystemError("cannot make {}", folder);
  ASSIGN_OR_RETURN(const Fd made, OpenFile(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  // Else a folder of root's that was renamed to it meanwhile would become the user's.
  const auto names = ListFolder(Format("/proc/self/fd/{}", made.get()));
  if (!names.ok() || !names->empty()) return Refused("{} was replaced as it was made", folder);
  if (fchown(made.get(), like.st_uid, like.st_gid) != 0 ||
      fchmod(made.get(), like.st_mode & 07777) != 0) {
    return SystemError("cannot set the owner of {}", folder);
  }
  return OkStatus();
}

// Whether `kept` is what stood at `folder`, and not something that another user has made.
bool WasSetAside(const std::string& kept, const std::string& folder) {
  const std::optional<uid_t> owner = OwnerOfFolder(kept);
  struct stat live{};
  // It has no mode until MakeEmpty has handed it over.
  return owner && (*owner == 0 || lstat(folder.c_str(), &live) != 0 || live.st_uid == *owner ||
                   (live.st_uid == 0 && (live.st_mode & 0777) == 0));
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
  return AtCache(swap, [&](const std::string& folder) -> Status {
    RETURN_IF_ERROR(RequireFolder(folder));
    swap.set_existed(Exists(folder));
    // The live cache is newer than any that was kept for the same stack.
    return swap.existed() ? RemoveTree(KeptCache(folder, swap.from())) : OkStatus();
  });
}

Status Swap(const stored::CacheSwap& swap) {
  return AtCache(swap, [&](const std::string& folder) -> Status {
    RETURN_IF_ERROR(RequireFolder(folder));
    struct stat info{};
    const bool exists = lstat(folder.c_str(), &info) == 0;
    if (exists)
      RETURN_IF_ERROR(swap.existed() ? Rename(folder, KeptCache(folder, swap.from()))
                                     : PutAway(folder, swap.from()));
    const std::string kept = KeptCache(folder, swap.to());
    // In /tmp anyone can make a folder of that name, and the service would run what is in it.
    if (const auto owner = OwnerOfFolder(kept); owner && (!exists || *owner == info.st_uid))
      return BringBack(kept, folder);
    return exists ? MakeEmpty(folder, info) : OkStatus();
  });
}

Status UndoSwap(const stored::CacheSwap& swap) {
  Status undone = AtCache(swap, [&](const std::string& folder) -> Status {
    if (!swap.existed()) return PutAway(folder, swap.to());
    const std::string kept = KeptCache(folder, swap.from());
    if (!WasSetAside(kept, folder)) return OkStatus();
    RETURN_IF_ERROR(PutAway(folder, swap.to()));
    return BringBack(kept, folder);
  });
  if (!IsMisleadingLink(undone)) return undone;
  // A user's link must not keep the node from its old stack.
  LogWarning(Format("the cache {} stays as it is: {}", swap.folder(), MessageOf(undone)));
  return OkStatus();
}

}  // namespace gpuform
