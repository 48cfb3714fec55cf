#include "agent/host/jit_cache_swap.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/layout.h"
#include "agent/host/machine.h"
#include "common/folder.h"

namespace gpuform {
namespace {

// Keeps the live cache under `key`. One that is there already is the better one.
Status PutAway(const std::string& folder, const std::string& key) {
  if (!Exists(folder) || rmdir(folder.c_str()) == 0) return OkStatus();
  return Exists(KeptCache(folder, key)) ? RemoveTree(folder)
                                        : Rename(folder, KeptCache(folder, key));
}

// Stopping a service can kill a build, and torch would wait for its lock for ever.
Status BringBack(const std::string& kept, const std::string& folder) {
  if (ReadLink(kept)) return Refused("{} has become a link", kept);
  Walk(kept, [&](const std::string& name, const struct stat& info) {
    if (BaseName(name) == "lock" && S_ISREG(info.st_mode) && info.st_size == 0) {
      const auto parent = OpenParentInside(kept, name);
      if (parent.ok()) unlinkat(parent->get(), "lock", 0);
    }
    return Split(name, "/").size() < 3;
  }).IgnoreError();
  return Rename(kept, folder);
}

}  // namespace

std::string KeptCache(const std::string& folder, const std::string& key) {
  return Format("{}/.{}{}{}", Parent(folder), BaseName(folder), kKeptMark, key);
}

Status PrepareSwap(stored::CacheSwap& swap) {
  swap.set_existed(Exists(swap.folder()));
  // The live cache is newer than any that was kept for the same stack.
  return swap.existed() ? RemoveTree(KeptCache(swap.folder(), swap.from())) : OkStatus();
}

Status Swap(const stored::CacheSwap& swap) {
  const std::string& folder = swap.folder();
  struct stat info{};
  const bool exists = lstat(folder.c_str(), &info) == 0;
  if (exists)
    RETURN_IF_ERROR(swap.existed() ? Rename(folder, KeptCache(folder, swap.from()))
                                   : PutAway(folder, swap.from()));
  if (Exists(KeptCache(folder, swap.to()))) return BringBack(KeptCache(folder, swap.to()), folder);
  if (!exists) return OkStatus();
  // Its user may not be able to make it again.
  if (mkdir(folder.c_str(), 0700) != 0) return SystemError("cannot make {}", folder);
  ASSIGN_OR_RETURN(const Fd made, OpenFile(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  if (fchown(made.get(), info.st_uid, info.st_gid) != 0 ||
      fchmod(made.get(), info.st_mode & 07777) != 0) {
    return SystemError("cannot set the owner of {}", folder);
  }
  return OkStatus();
}

Status UndoSwap(const stored::CacheSwap& swap) {
  const std::string kept = KeptCache(swap.folder(), swap.from());
  if (swap.existed() && !Exists(kept)) return OkStatus();
  RETURN_IF_ERROR(PutAway(swap.folder(), swap.to()));
  return swap.existed() ? BringBack(kept, swap.folder()) : OkStatus();
}

}  // namespace gpuform
