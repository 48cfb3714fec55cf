// Keeps a node for one rollout. Like the node's lock, it holds between threads and processes, and
// the kernel frees it when its holder dies.
#pragma once

#include <string>

#include "common/file.h"
#include "common/status.h"

namespace gpuform::agent {

class Reservation {
 public:
  // Any number may be held with the same id. Otherwise the error is node.busy, and names the
  // holder.
  static StatusOr<Reservation> Take(const std::string& path, const std::string& id,
                                    const std::string& actor);
  // The same error, if the node is reserved under another id than this, which may be empty.
  static Status Admit(const std::string& path, const std::string& id);

 private:
  explicit Reservation(Fd fd) : fd_(std::move(fd)) {}
  Fd fd_;
};

}  // namespace gpuform::agent
