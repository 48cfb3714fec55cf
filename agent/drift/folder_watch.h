// Watches a list of targets with inotify. It also watches the folders above each, so it notices a
// target that appears, is moved or is replaced. Use it from one thread.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "common/file.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

class FolderWatch {
 public:
  struct Event {
    const watch::Target& target;
    // A file of the target was created, deleted, moved or written. False if only times or a mode
    // changed, or a folder above the target.
    bool is_write = false;
  };

  explicit FolderWatch(uint32_t max_watches) : max_watches_(max_watches) {}

  // Replaces the targets. Returns true if that added a watch: a write there may have been missed.
  bool SetTargets(std::vector<watch::Target> targets);
  // The descriptor to poll. Negative if inotify cannot be used.
  int fd() const { return inotify_.get(); }
  // Passes on the waiting events in order, without blocking. Returns false if the kernel's queue
  // overflowed, so that some were lost.
  bool Read(const std::function<void(const Event&)>& on_event);
  // Why some folders are not watched, for users. Empty if all are.
  const std::string& error() const { return error_; }

 private:
  // Why a folder is watched. Several targets can share one watch.
  struct Subscription {
    bool operator==(const Subscription&) const = default;

    // An index into targets_.
    size_t target = 0;
    // The folder's path. For an ancestor, only the name in it that leads on to the target.
    std::string path;
    bool is_ancestor = false;
  };

  // Returns false if the folder is missing or cannot be watched.
  bool AddWatch(const std::string& folder, uint32_t mask, const Subscription& subscription);
  // Watches one of a target's own folders, and all below it if the target is a whole tree.
  void AddFolder(size_t index, const std::string& folder);
  void Dispatch(int watch, uint32_t mask, const std::string& name,
                const std::function<void(const Event&)>& on_event);

  const uint32_t max_watches_;
  Fd inotify_;
  std::vector<watch::Target> targets_;
  // By watch descriptor.
  std::map<int, std::vector<Subscription>> subscriptions_;
  std::string error_;
};

}  // namespace gpuform::agent
