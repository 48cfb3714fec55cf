// Inodes, trees and the file systems that hold them.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// A digest of an inode that changes with any write, chmod, chown or replacement. Never 0.
uint64_t Stamp(const struct stat& info);
// Follows links. 0 where there is nothing.
uint64_t StampOf(const std::string& path);

// Calls `visit` with the relative path of everything below `root`, in a fixed order, and follows
// no link. It enters a folder only if `visit` returns true.
using Visitor = std::function<bool(const std::string&, const struct stat&)>;
Status Walk(const std::string& root, const Visitor& visit);
uint64_t DiskUsage(const std::string& path);

struct DiskSpace {
  uint64_t device = 0;
  uint64_t free_bytes = 0;
};
// For the file system that `path` is on, or would be on if it were made.
StatusOr<DiskSpace> SpaceAt(const std::string& path);
// Flushes the whole file system that `folder` is on: one call in place of one for each file.
Status SyncFileSystem(const std::string& folder);

// Gives the regular file `from` the second name `root`/`path`. AlreadyExists if that is taken.
Status HardLinkInside(const std::string& from, const std::string& root, const std::string& path);

}  // namespace gpuform::agent
