#include "common/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <memory>

namespace gpuform {

namespace fs = std::filesystem;

std::string Parent(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<size_t>(slash, 1)));
}

std::string BaseName(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

bool IsSafeRelativePath(std::string_view path) {
  const Strings parts = Split(path, "/\n");
  return !parts.empty() && Join(parts, "/") == path && Printable(path) == path &&
         !Contains(parts, "..") && !Contains(parts, ".");
}

bool IsWithin(std::string_view path, std::string_view folder) {
  return !folder.empty() && path.starts_with(folder) &&
         (path.size() == folder.size() || path[folder.size()] == '/');
}

bool Exists(const std::string& path) {
  struct stat info{};
  return lstat(path.c_str(), &info) == 0;
}

bool IsFolder(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

std::optional<uint64_t> FileSize(const std::string& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

std::optional<std::string> ReadLink(const std::string& path) {
  std::error_code error;
  const fs::path target = fs::read_symlink(path, error);
  return error ? std::nullopt : std::optional(target.string());
}

std::optional<std::string> RealPath(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  return error ? std::nullopt : std::optional(real.string());
}

// Not std::filesystem, whose parsing of each entry's path is a tenth of a no-change check.
StatusOr<Strings> ListFolder(const std::string& path) {
  const auto close_folder = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(path.c_str()));
  if (folder == nullptr) return SystemError("cannot list {}", path);
  Strings names;
  while (true) {
    errno = 0;
    const dirent* entry = readdir(folder.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return SystemError("cannot list {}", path);
  std::sort(names.begin(), names.end());
  return names;
}

Strings Glob(const std::string& pattern) {
  glob_t found{};
  Strings paths;
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  std::sort(paths.begin(), paths.end());
  return paths;
}

Status MakeFolders(const std::string& path, mode_t mode) {
  if (IsFolder(path)) return OkStatus();
  if (Parent(path) != path) RETURN_IF_ERROR(MakeFolders(Parent(path)));
  if (mkdir(path.c_str(), mode) != 0) {
    const int number = errno;
    if (!IsFolder(path)) return ErrnoError(number, "cannot make the folder " + path);
  }
  return SyncFolder(Parent(path));
}

Status RemoveTree(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) return ErrnoError(error.value(), "cannot remove " + path);
  return OkStatus();
}

Status SyncFolder(const std::string& path) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(path, O_RDONLY | O_DIRECTORY));
  // EINVAL: this file system has nothing to sync, as with a read-only image.
  if (fsync(fd.get()) != 0 && errno != EINVAL) return SystemError("cannot sync {}", path);
  return OkStatus();
}

Status Rename(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) {
    return SystemError("cannot rename {} to {}", from, to);
  }
  return SyncFolder(Parent(to));
}

StatusOr<Fd> MakeAndOpenFolder(const Fd& parent, const std::string& name, const std::string& root,
                               const std::string& path) {
  const bool made = mkdirat(parent.get(), name.c_str(), 0755) == 0;
  if (!made && errno != EEXIST) return SystemError("cannot make a folder for {}/{}", root, path);
  Fd folder(openat(parent.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (folder.valid()) return folder;
  if (errno != ENOTDIR && errno != ELOOP) return SystemError("cannot open {}/{}", root, path);
  return Corrupt("'{}' would be written through '{}', which is not a folder", path, name);
}

StatusOr<Fd> OpenParentInside(const std::string& root, const std::string& path) {
  if (!IsSafeRelativePath(path)) return Corrupt("'{}' leads out of its folder", Printable(path));
  ASSIGN_OR_RETURN(Fd folder, OpenFile(root, O_RDONLY | O_DIRECTORY));
  Strings parts = Split(path, "/");
  parts.pop_back();
  for (const std::string& part : parts) {
    ASSIGN_OR_RETURN(folder, MakeAndOpenFolder(folder, part, root, path));
  }
  return folder;
}

Status MakeLinkInside(const std::string& root, const std::string& path, const std::string& target) {
  ASSIGN_OR_RETURN(const Fd folder, OpenParentInside(root, path));
  if (symlinkat(target.c_str(), folder.get(), BaseName(path).c_str()) == 0) return OkStatus();
  const int number = errno;
  if (number == EEXIST && ReadLink(root + "/" + path) == target) return OkStatus();
  return ErrnoError(number, Format("cannot make the link {}/{}", root, path));
}

StatusOr<ScratchFolder> ScratchFolder::Create(const std::string& parent) {
  std::string path = parent + "/gpuform-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return SystemError("cannot make a folder in {}", parent);
  return ScratchFolder(path);
}

ScratchFolder::~ScratchFolder() {
  if (!path_.empty()) RemoveTree(path_).IgnoreError();
}

}  // namespace gpuform
