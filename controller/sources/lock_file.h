// Reads and writes a playbook's lock file.
#pragma once

#include <string>

#include "common/status.h"
#include "gpuform/internal/lock.pb.h"

namespace gpuform::controller {

inline constexpr uint32_t kLockVersion = 1;

// A missing file reads as an empty lock with version 0. A damaged or newer one is InvalidArgument.
StatusOr<lock::File> ReadLock(const std::string& path);
// Replaces the file atomically. If `path` is a link, its target is replaced.
Status WriteLock(const std::string& path, const lock::File& lock);

}  // namespace gpuform::controller
