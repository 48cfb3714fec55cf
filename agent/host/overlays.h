// A private mount namespace in which what is written goes to overlays in memory.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>

#include "common/status.h"

namespace gpuform::agent {

// It belongs to the thread that calls Enter, and to the programs which that thread starts.
class OverlayNamespace {
 public:
  // `scratch` is a folder to cover with the file system that holds what is written.
  explicit OverlayNamespace(std::string scratch) : scratch_(std::move(scratch)) {}

  // Moves the calling thread into the namespace. Call it first. `options` are those of tmpfs.
  Status Enter(const char* options) const;
  // After success, whatever is written in that folder goes to memory.
  Status AddOverlay(std::string folder);
  // Whether `folder` is on one of the overlays.
  bool Covers(const std::string& folder) const;

 private:
  const std::string scratch_;
  std::set<dev_t> overlay_devices_;
  int layers_ = 0;
};

// Mounts `source`, with the mounts below it, on `target`.
Status BindMount(int source, const std::string& target);

}  // namespace gpuform::agent
