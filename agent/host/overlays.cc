#include "agent/host/overlays.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/mounts.h"
#include "common/folder.h"

namespace gpuform::agent {

Status BindMount(int source, const std::string& target) {
  if (mount(Format("/proc/thread-self/fd/{}", source).c_str(), target.c_str(), nullptr,
            MS_BIND | MS_REC, nullptr) != 0) {
    return SystemError("cannot mount {} again", target);
  }
  return OkStatus();
}

Status OverlayNamespace::Enter(const char* options) const {
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", scratch_.c_str(), "tmpfs", 0, options) != 0) {
    return SystemError("cannot make a mount namespace");
  }
  return OkStatus();
}

bool OverlayNamespace::Covers(const std::string& folder) const {
  struct stat info{};
  return stat(folder.c_str(), &info) == 0 && overlay_devices_.contains(info.st_dev);
}

Status OverlayNamespace::AddOverlay(std::string folder) {
  while (!IsFolder(folder)) folder = Parent(folder);
  folder = RealPath(folder).value_or(folder);
  struct stat info{};
  if (stat(folder.c_str(), &info) != 0) return SystemError("cannot examine {}", folder);
  if (overlay_devices_.contains(info.st_dev)) return OkStatus();
  // An overlay hides the mounts below it, so they are brought back on top.
  std::vector<std::pair<std::string, Fd>> mounts;
  for (const std::string& below : MountsWithin(folder)) {
    if (below != folder && !Any(mounts, [&](auto& one) { return IsWithin(below, one.first); })) {
      mounts.emplace_back(below, Fd(open(below.c_str(), O_PATH | O_CLOEXEC)));
    }
  }
  const std::string layer = Format("{}/{}", scratch_, layers_++);
  RETURN_IF_ERROR(MakeFolders(layer + "/work"));
  RETURN_IF_ERROR(MakeFolders(layer + "/upper"));
  ASSIGN_OR_RETURN(const Fd lower, OpenFile(folder, O_PATH));
  // The folder is named by its descriptor, since a path with a comma or a colon would break the
  // options.
  const std::string options =
      Format("lowerdir=/proc/self/fd/{0},upperdir={1}/upper,workdir={1}/work,{2}", lower.get(),
             layer, geteuid() == 0 ? "redirect_dir=on" : "userxattr");
  const dev_t before = info.st_dev;
  // In a user namespace only the user's own ids exist, so another's folder cannot keep its owner.
  const bool has_owner =
      chown((layer + "/upper").c_str(), info.st_uid, info.st_gid) == 0 || geteuid() != 0;
  if (!has_owner || chmod((layer + "/upper").c_str(), info.st_mode) != 0 ||
      mount("overlay", folder.c_str(), "overlay", 0, options.c_str()) != 0 ||
      stat(folder.c_str(), &info) != 0) {
    return SystemError("cannot put an overlay on {}", folder);
  }
  // An overlay on the root folder, for one, mounts but is never seen.
  if (info.st_dev == before) return Failed("an overlay on {} has no effect", folder);
  overlay_devices_.insert(info.st_dev);
  for (const auto& [path, source] : mounts) RETURN_IF_ERROR(BindMount(source.get(), path));
  return OkStatus();
}

}  // namespace gpuform::agent
