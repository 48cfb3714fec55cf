// Reserves a node for one rollout, so that no other command changes it between that rollout's
// steps. Like the node's lock, it holds between threads and processes, and the kernel frees it when
// its holder dies.
#pragma once

#include <functional>
#include <string>

#include "common/file.h"
#include "common/status.h"

namespace gpuform::agent {

class Reservation {
 public:
  // Reserves the node until the result is destroyed. Any number of reservations may share one id.
  // If another id has the node, the error is node.busy and names the holder. Otherwise `admit` may
  // still refuse. No two calls of it overlap, in any process.
  static StatusOr<Reservation> Take(const std::string& path, const std::string& id,
                                    const std::string& actor, const std::function<Status()>& admit);
  // Whether the node is reserved under `id` at this moment.
  static bool IsHeld(const std::string& path, const std::string& id);
  // Returns that error if the node is reserved under an id other than `id`, which may be empty.
  static Status Admit(const std::string& path, const std::string& id);

 private:
  explicit Reservation(Fd fd) : fd_(std::move(fd)) {}
  Fd fd_;
};

}  // namespace gpuform::agent
