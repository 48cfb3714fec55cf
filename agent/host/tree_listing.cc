#include "agent/host/tree_listing.h"

#include "common/parallel.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxListingThreads = 8;
// Fewer folders are read in less time than a thread takes to start.
constexpr size_t kFoldersPerThread = 8;

}  // namespace

TreeListing::TreeListing(const std::string& root, const FolderFilter& enters) : folders_(1) {
  const size_t processors = ProcessorsUpTo(kMaxListingThreads);
  for (size_t begin = 0, end = 1; begin < end; begin = std::exchange(end, folders_.size())) {
    const size_t count = end - begin;
    InParallel(count, std::min(processors, count / kFoldersPerThread), [&](size_t i) {
      Folder& folder = folders_[begin + i];
      folder.error = agent::Walk(root + "/" + folder.prefix, [&](auto& name, auto& info) {
        folder.entries.push_back({name, info});
        return false;
      });
    });
    std::vector<Folder> below;
    for (size_t i = begin; i < end; ++i) {
      for (Entry& entry : folders_[i].entries) {
        if (!S_ISDIR(entry.info.st_mode) || !enters(folders_[i].prefix + entry.name)) continue;
        entry.folder = end + below.size();
        below.push_back({.prefix = folders_[i].prefix + entry.name + "/"});
      }
    }
    std::ranges::move(below, std::back_inserter(folders_));
  }
}

Status TreeListing::WalkFolder(const Folder& folder, const Visitor& visit) const {
  for (const Entry& entry : folder.entries) {
    if (!visit(folder.prefix + entry.name, entry.info) || entry.folder == 0) continue;
    Status below = WalkFolder(folders_[entry.folder], visit);
    if (!below.ok() && !absl::IsNotFound(below)) return below;
  }
  return folder.error;
}

}  // namespace gpuform::agent
