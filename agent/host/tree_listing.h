// The metadata of all that is below a folder. It is read once, on several threads, and can then be
// walked many times. An environment has tens of thousands of files, and every scan stats them all.
#pragma once

#include <vector>

#include "agent/host/file_system.h"

namespace gpuform::agent {

// Immutable once made. It holds about 200 bytes for each file.
class TreeListing {
 public:
  // Says by a folder's relative path whether to read it.
  using FolderFilter = std::function<bool(const std::string&)>;

  TreeListing(const std::string& root, const FolderFilter& enters);

  // As agent::Walk, with the same order and errors. A folder that was not entered looks empty.
  Status Walk(const Visitor& visit) const { return WalkFolder(folders_.front(), visit); }

 private:
  struct Entry {
    std::string name;
    struct stat info;
    // Its index in `folders_`, or 0 if it is not entered.
    size_t folder = 0;
  };
  struct Folder {
    // Its relative path and a slash, or nothing for the root.
    std::string prefix;
    std::vector<Entry> entries;
    // Why `entries` is incomplete.
    Status error;
  };

  Status WalkFolder(const Folder& folder, const Visitor& visit) const;

  // The root comes first, and each level after the one above it.
  std::vector<Folder> folders_;
};

}  // namespace gpuform::agent
