// Stamps of inodes, walks through trees, and the space and syncing of file systems.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// A digest of an inode's metadata, which changes with any write, chmod, chown or replacement. A
// file whose stamp is the same need not be hashed again. Never 0.
uint64_t Stamp(const struct stat& info);
// The stamp of what `path` leads to, or 0 if there is nothing.
uint64_t StampOf(const std::string& path);

// Calls `visit` with the relative path of everything below `root`, in a fixed order, and follows
// no link. It enters a folder only if `visit` returns true.
using Visitor = std::function<bool(const std::string&, const struct stat&)>;
Status Walk(const std::string& root, const Visitor& visit);
// The bytes that deleting `path` would free.
uint64_t DiskUsage(const std::string& path);

struct DiskSpace {
  uint64_t device = 0;
  uint64_t free_bytes = 0;
};
// For the file system that `path` is on, or would be on if it were made.
StatusOr<DiskSpace> DiskSpaceAt(const std::string& path);
// Flushes the whole file system that `folder` is on: one call in place of one for each file.
Status SyncFileSystem(const std::string& folder);

// Hard-links the regular file `from` at `path` below `root`. AlreadyExists if that name is taken.
Status HardLinkInside(const std::string& from, const std::string& root, const std::string& path);

}  // namespace gpuform::agent
