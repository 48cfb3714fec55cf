#include "agent/host/file_classifier.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "agent/host/file_system.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using OriginOf = std::function<FileOrigin(const std::string&, const struct stat&)>;

// No known layout is this deep, and the walk recurses, so a user's deep tree must not be followed.
constexpr int kMaxClassifiedDepth = 64;

Strings& ListFor(FileOrigin origin, ClassifiedFiles& files) {
  if (origin == FileOrigin::kUndecided) return files.undecided;
  return origin == FileOrigin::kOwn ? files.own : files.other;
}

void AppendAll(ClassifiedFiles& from, ClassifiedFiles& to) {
  for (const FileOrigin kind : {FileOrigin::kOwn, FileOrigin::kOther, FileOrigin::kUndecided})
    std::ranges::move(ListFor(kind, from), std::back_inserter(ListFor(kind, to)));
}

// For a folder that does not hold both own and others' files.
FileOrigin OriginOfUnmixed(const ClassifiedFiles& contents) {
  if (!contents.own.empty()) return FileOrigin::kOwn;
  return contents.other.empty() ? FileOrigin::kUndecided : FileOrigin::kOther;
}

// Adds the contents of the folder `prefix`, which is empty or ends with a slash.
Status ClassifyBelow(const std::string& root, const std::string& prefix, const OriginOf& origin_of,
                     ClassifiedFiles& files) {
  const auto names = ListFolder(root + "/" + prefix);
  if (!names.ok()) return absl::IsNotFound(names.status()) ? OkStatus() : names.status();
  for (const std::string& name : *names) {
    const std::string path = prefix + name;
    struct stat info{};
    if (lstat((root + "/" + path).c_str(), &info) != 0) {
      if (errno == ENOENT) continue;
      return SystemError("cannot examine {}/{}", root, path);
    }
    const bool is_too_deep = std::ranges::count(path, '/') >= kMaxClassifiedDepth;
    FileOrigin origin = is_too_deep ? FileOrigin::kOther : origin_of(path, info);
    if (origin == FileOrigin::kUndecided && S_ISDIR(info.st_mode)) {
      ClassifiedFiles inside;
      RETURN_IF_ERROR(ClassifyBelow(root, path + "/", origin_of, inside));
      if (!inside.own.empty() && !inside.other.empty()) {
        AppendAll(inside, files);
        continue;
      }
      origin = OriginOfUnmixed(inside);
    }
    ListFor(origin, files).push_back(path);
  }
  return OkStatus();
}

// The result is invalid unless a real folder, and not a link to one, is there.
Fd OpenFolderAt(int parent, const std::string& name) {
  return Fd(openat(parent, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

std::string PathOfFd(const Fd& fd) { return Format("/proc/self/fd/{}", fd.get()); }

// Makes a folder with the owner and mode of `like`, or opens the one that is there. The result is
// invalid if something else is there.
StatusOr<Fd> MakeFolderAt(int parent, const std::string& name, const Fd& like) {
  if (mkdirat(parent, name.c_str(), 0) != 0 && errno != EEXIST)
    return SystemError("cannot make the folder {}", name);
  Fd made = OpenFolderAt(parent, name);
  struct stat now{};
  struct stat wanted{};
  if (fstat(made.get(), &now) != 0 || fstat(like.get(), &wanted) != 0) return Fd();
  // The folder is made with mode 0, so an interrupted call can be recognised and finished. One that
  // is not empty is finished already, or a user renamed it here, and must not change its owner.
  if (!ListFolder(PathOfFd(made)).value_or(Strings{""}).empty()) return made;
  if ((now.st_mode & 0777) == 0 && (fchown(made.get(), wanted.st_uid, wanted.st_gid) != 0 ||
                                    fchmod(made.get(), wanted.st_mode & 07777) != 0)) {
    return SystemError("cannot set the owner of the folder {}", name);
  }
  if (fsync(made.get()) != 0) return SystemError("cannot sync the folder {}", name);
  return made;
}

// Goes down `path` by descriptors, one name at a time, so that it follows no link.
Status MoveAt(const Fd& from, const Fd& to, const std::string& path) {
  const size_t slash = path.find('/');
  const std::string name = path.substr(0, slash);
  struct stat there{};
  if (slash == std::string::npos &&
      fstatat(to.get(), name.c_str(), &there, AT_SYMLINK_NOFOLLOW) != 0) {
    if (renameat(from.get(), name.c_str(), to.get(), name.c_str()) == 0 || errno == ENOENT)
      return OkStatus();
    return SystemError("cannot move {}", name);
  }
  const Fd source = OpenFolderAt(from.get(), name);
  if (!source.valid()) return OkStatus();
  ASSIGN_OR_RETURN(const Fd target, MakeFolderAt(to.get(), name, source));
  if (!target.valid()) return OkStatus();
  if (slash != std::string::npos) return MoveAt(source, target, path.substr(slash + 1));
  // The folder exists on both sides, so merge it.
  ASSIGN_OR_RETURN(const Strings names, ListFolder(PathOfFd(source)));
  for (const std::string& below : names) RETURN_IF_ERROR(MoveAt(source, target, below));
  if (unlinkat(from.get(), name.c_str(), AT_REMOVEDIR) == 0 || errno == ENOTEMPTY)
    return OkStatus();
  return SystemError("cannot remove the folder {}", name);
}

Status RemoveAt(const Fd& folder, const std::string& path) {
  const size_t slash = path.find('/');
  if (slash == std::string::npos) return RemoveTree(PathOfFd(folder) + "/" + path);
  const Fd next = OpenFolderAt(folder.get(), path.substr(0, slash));
  return next.valid() ? RemoveAt(next, path.substr(slash + 1)) : OkStatus();
}

StatusOr<Fd> OpenRoot(const std::string& folder) {
  return OpenFile(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
}

}  // namespace

StatusOr<ClassifiedFiles> ClassifyFiles(const std::string& root, const OriginOf& origin_of) {
  ClassifiedFiles files;
  RETURN_IF_ERROR(ClassifyBelow(root, "", origin_of, files));
  return files;
}

Status MakeFolderLike(const std::string& folder, const std::string& like) {
  ASSIGN_OR_RETURN(const Fd model, OpenRoot(like));
  ASSIGN_OR_RETURN(const Fd made, MakeFolderAt(AT_FDCWD, folder, model));
  return made.valid() ? OkStatus() : Refused("{} is in the way, and is not a folder", folder);
}

Status MoveFiles(const std::string& from, const std::string& to, const Strings& paths) {
  if (paths.empty()) return OkStatus();
  ASSIGN_OR_RETURN(const Fd source, OpenRoot(from));
  ASSIGN_OR_RETURN(const Fd target, OpenRoot(to));
  for (const std::string& path : paths) {
    if (const Status moved = MoveAt(source, target, path); !moved.ok())
      return Error(moved).In(Format("from {} to {}", from, to));
  }
  return OkStatus();
}

Status RemoveFiles(const std::string& root, const Strings& paths) {
  if (paths.empty()) return OkStatus();
  ASSIGN_OR_RETURN(const Fd folder, OpenRoot(root));
  for (const std::string& path : paths) {
    if (const Status removed = RemoveAt(folder, path); !removed.ok())
      return Error(removed).In("in " + root);
  }
  return OkStatus();
}

Status RunBetweenSyncs(const std::string& folder, const std::function<Status()>& undo) {
  RETURN_IF_ERROR(SyncFileSystem(folder));
  Status result = undo();
  result.Update(SyncFileSystem(folder));
  return result;
}

}  // namespace gpuform::agent
