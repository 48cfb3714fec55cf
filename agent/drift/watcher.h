// Runs the watch loop on a thread of its own, and keeps the node's newest state for callers. Safe
// to use from many threads.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "agent/drift/watch_options.h"
#include "agent/host/layout.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::agent {

class Watcher {
 public:
  struct Snapshot {
    // Null until the first full scan has ended.
    std::shared_ptr<const v1::NodeState> state;
    // Grows whenever the state differs in more than the times of its checks.
    uint64_t version = 0;
    bool stopped = false;
  };

  Watcher(Layout layout, const WatchOptions& options)
      : layout_(std::move(layout)), options_(options) {}

  void Start();
  // Wakes all who wait, and returns at once. The destructor waits for a running repair.
  void Stop();

  // Returns when the version is not `known_version`, the watch has stopped, or the time is up.
  Snapshot WaitForChange(uint64_t known_version, std::chrono::milliseconds timeout) const;

 private:
  void Publish(v1::NodeState state);

  const Layout layout_;
  const WatchOptions options_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  Snapshot snapshot_;
  // Identifies the state that last raised the version, for comparison with the next one.
  std::string digest_;
  // Last, so that it is joined before the other members are destroyed.
  std::jthread thread_;
};

}  // namespace gpuform::agent
