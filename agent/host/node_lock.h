// The node-wide lock on changes. It holds between threads as well as between processes, and the
// kernel frees it when its holder dies.
#pragma once

#include <string>

#include "common/file.h"
#include "common/status.h"

namespace gpuform::agent {

class NodeLock {
 public:
  // Takes the lock until the result is destroyed, and does not wait. If it is held, the error has
  // the id node.busy and names the holder.
  static StatusOr<NodeLock> Acquire(const std::string& path, const std::string& holder);
  // Returns OK if the lock is free, and otherwise that error. It takes no lock and writes nothing.
  static Status CheckFree(const std::string& path);

 private:
  explicit NodeLock(Fd fd) : fd_(std::move(fd)) {}
  Fd fd_;
};

}  // namespace gpuform::agent
