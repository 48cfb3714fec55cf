// Notices when the files of an inventory change, and reads it again. It polls and does not use
// inotify, so that it also follows a network file system, and a link that is swapped above the
// file, as in a Kubernetes ConfigMap. Use it from one thread.
#pragma once

#include <functional>
#include <optional>

#include "controller/playbook/inventory.h"

namespace gpuform::controller {

class InventoryWatch {
 public:
  using Hosts = StatusOr<std::vector<Host>>;

  // `path` is the inventory's file or folder, and `load` reads its selected hosts. Make this object
  // before the first call of `load`, so that no change is missed.
  InventoryWatch(std::string path, std::function<Hosts()> load);

  // Call it often, with a steady time in milliseconds. Returns what `load` gave, once the files
  // have changed and then stayed the same for a while: a file that is being written may be valid
  // and still lack hosts.
  std::optional<Hosts> Poll(int64_t now);
  // The last result could not be used. The cause may pass while no file changes, so Poll will read
  // the inventory again in a minute.
  void RetryLater(int64_t now);

 private:
  // Changes whenever a file that may be part of the inventory does.
  size_t Stamp() const;

  const std::string path_;
  const std::function<Hosts()> load_;
  size_t stamp_;
  int64_t poll_at_ = 0;
  std::optional<int64_t> load_at_;
};

}  // namespace gpuform::controller
