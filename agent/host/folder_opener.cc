#include "agent/host/folder_opener.h"

#include <fcntl.h>

namespace gpuform::agent {

StatusOr<int> FolderOpener::ParentOf(const std::string& path) {
  if (open_.empty()) {
    ASSIGN_OR_RETURN(Fd root, OpenFile(root_, O_RDONLY | O_DIRECTORY));
    open_.push_back({"", std::move(root)});
  }
  while (!path.starts_with(open_.back().prefix)) open_.pop_back();
  if (!IsSafeRelativePath(path.substr(open_.back().prefix.size())))
    return Corrupt("'{}' leads out of its folder", Printable(path));
  while (true) {
    const size_t start = open_.back().prefix.size();
    const size_t slash = path.find('/', start);
    if (slash == std::string::npos) return open_.back().fd.get();
    ASSIGN_OR_RETURN(Fd next, MakeAndOpenFolder(open_.back().fd, path.substr(start, slash - start),
                                                root_, path));
    open_.push_back({path.substr(0, slash + 1), std::move(next)});
  }
}

}  // namespace gpuform::agent
