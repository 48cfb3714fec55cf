// A playbook's lock on disk.
#pragma once

#include <string>

#include "common/status.h"
#include "gpuform/internal/lock.pb.h"

namespace gpuform::controller {

inline constexpr uint32_t kLockVersion = 1;

// A missing file reads as a lock with no version and no toolkits.
StatusOr<lock::File> ReadLock(const std::string& path);
Status WriteLock(const std::string& path, const lock::File& lock);

}  // namespace gpuform::controller
