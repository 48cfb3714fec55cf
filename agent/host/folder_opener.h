// OpenParentInside for many files, of which neighbours are mostly in one folder or in nearby ones.
#pragma once

#include <vector>

#include "common/folder.h"

namespace gpuform::agent {

class FolderOpener {
 public:
  explicit FolderOpener(std::string root) : root_(std::move(root)) {}

  // The descriptor stays open until the next call.
  StatusOr<int> ParentOf(const std::string& path);

 private:
  struct OpenFolder {
    // Its relative path and a slash, or nothing for the root.
    std::string prefix;
    Fd fd;
  };

  std::string root_;
  // From the root down to the last file's folder.
  std::vector<OpenFolder> open_;
};

}  // namespace gpuform::agent
