#include "agent/host/file_system.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

Status WalkBelow(const std::string& root, const std::string& prefix, const Visitor& visit) {
  const std::string path = root + "/" + prefix;
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(path, O_RDONLY | O_DIRECTORY));
  ASSIGN_OR_RETURN(const Strings names, ListFolder(path));
  for (const std::string& name : names) {
    struct stat info{};
    if (fstatat(folder.get(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) {
      if (errno == ENOENT) continue;
      return SystemError("cannot examine {}{}", path, name);
    }
    if (!visit(prefix + name, info) || !S_ISDIR(info.st_mode)) continue;
    Status below = WalkBelow(root, prefix + name + "/", visit);
    if (!below.ok() && !absl::IsNotFound(below)) return below;
  }
  return OkStatus();
}

}  // namespace

uint64_t Stamp(const struct stat& info) {
  // The device number is left out, since it can change at a reboot.
  uint64_t stamp = 0;
  for (const uint64_t field : std::initializer_list<uint64_t>{
           info.st_ino, info.st_mode, static_cast<uint64_t>(info.st_size),
           static_cast<uint64_t>(info.st_mtim.tv_sec), static_cast<uint64_t>(info.st_mtim.tv_nsec),
           static_cast<uint64_t>(info.st_ctim.tv_sec),
           static_cast<uint64_t>(info.st_ctim.tv_nsec)}) {
    stamp = (stamp ^ field) * 0x9e3779b97f4a7c15;
    stamp ^= stamp >> 29;
  }
  return stamp | 1;
}

uint64_t StampOf(const std::string& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 ? Stamp(info) : 0;
}

Status Walk(const std::string& root, const Visitor& visit) { return WalkBelow(root, "", visit); }

uint64_t DiskUsage(const std::string& path) {
  uint64_t bytes = 0;
  const Visitor add = [&](const std::string&, const struct stat& info) {
    // Deleting a file that has another hard link frees nothing.
    if (S_ISDIR(info.st_mode) || info.st_nlink == 1) bytes += info.st_blocks * 512;
    return true;
  };
  struct stat top{};
  if (lstat(path.c_str(), &top) == 0 && add("", top) && S_ISDIR(top.st_mode))
    Walk(path, add).IgnoreError();
  return bytes;
}

StatusOr<DiskSpace> DiskSpaceAt(const std::string& path) {
  if (!IsFolder(path) && path != Parent(path)) return DiskSpaceAt(Parent(path));
  struct stat info{};
  struct statvfs usage{};
  if (stat(path.c_str(), &info) != 0 || statvfs(path.c_str(), &usage) != 0) {
    return SystemError("cannot find the free space at {}", path);
  }
  return DiskSpace{info.st_dev, usage.f_bavail * usage.f_frsize};
}

Status SyncFileSystem(const std::string& folder) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(folder, O_RDONLY | O_DIRECTORY));
  if (syncfs(fd.get()) != 0) return SystemError("cannot flush {} to disk", folder);
  return OkStatus();
}

Status HardLinkInside(const std::string& from, const std::string& root, const std::string& path) {
  ASSIGN_OR_RETURN(const Fd folder, OpenParentInside(root, path));
  if (linkat(AT_FDCWD, from.c_str(), folder.get(), BaseName(path).c_str(), 0) == 0) {
    return OkStatus();
  }
  if (errno == EEXIST) return absl::AlreadyExistsError(path);
  return SystemError("cannot link {} into {}", from, root);
}

}  // namespace gpuform::agent
