// Paths and folders. Errors name the path.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/file.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform {

// The path without its last part. "." for a bare name.
std::string Parent(std::string_view path);
std::string BaseName(std::string_view path);
// Whether `path` is relative, and has no empty, "." or ".." part and no control character.
bool IsSafeRelativePath(std::string_view path);

// Whether `path` is `folder` or below it, by its text alone.
bool IsWithin(std::string_view path, std::string_view folder);

// Whether anything is at `path`, even a dangling link.
bool Exists(const std::string& path);
// IsFolder and FileSize follow links.
bool IsFolder(const std::string& path);
std::optional<uint64_t> FileSize(const std::string& path);
// A link's target as it is written. Returns nothing if `path` is not a link.
std::optional<std::string> ReadLink(const std::string& path);
// The absolute path with every link resolved. Returns nothing if it does not exist.
std::optional<std::string> RealPath(const std::string& path);
// The names in a folder, sorted.
StatusOr<Strings> ListFolder(const std::string& path);
// Sorted paths that match a shell pattern.
Strings Glob(const std::string& pattern);

// Like mkdir -p, and durable. `mode` is for the last folder; missing parents get 0755.
Status MakeFolders(const std::string& path, mode_t mode = 0755);
// Like rm -rf: it never follows a link, and succeeds if `path` does not exist.
Status RemoveTree(const std::string& path);
// Makes the folder's list of names survive a power cut.
Status SyncFolder(const std::string& path);
// After success the new name survives a power cut.
Status Rename(const std::string& from, const std::string& to);

// Opens the folder that holds `root`/`path`, making what is missing. It follows no link below
// `root`, so whatever is made through the result lies inside `root`.
StatusOr<Fd> OpenParentInside(const std::string& root, const std::string& path);
// One step of that, which follows no link either. `root` and `path` are for the errors.
StatusOr<Fd> MakeAndOpenFolder(const Fd& parent, const std::string& name, const std::string& root,
                               const std::string& path);
// Makes `root`/`path` a symbolic link, following no link below `root`. Succeeds if a link to the
// same target is already there.
Status MakeLinkInside(const std::string& root, const std::string& path, const std::string& target);

// A temporary folder with mode 0700, which is removed with its contents when this object is
// destroyed.
class ScratchFolder {
 public:
  static StatusOr<ScratchFolder> Create(const std::string& parent);
  ScratchFolder(ScratchFolder&& other) noexcept : path_(std::exchange(other.path_, "")) {}
  ScratchFolder& operator=(ScratchFolder&&) = delete;
  ~ScratchFolder();
  const std::string& path() const { return path_; }

 private:
  explicit ScratchFolder(std::string path) : path_(std::move(path)) {}
  std::string path_;
};

}  // namespace gpuform
