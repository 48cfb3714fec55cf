// Watches a node for drift on a thread of its own, and keeps its newest state. Safe to use from
// many threads.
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
  struct News {
    // Null until the node has been examined.
    std::shared_ptr<const v1::NodeState> state;
    // Grows when the state differs in more than the times of its checks.
    uint64_t version = 0;
    bool stopped = false;
  };

  Watcher(Layout layout, const WatchOptions& options)
      : layout_(std::move(layout)), options_(options) {}

  void Start();
  // Returns at once. The destructor waits for a repair that is running.
  void Stop();

  // Returns once the version is another than `seen`, the watch has stopped, or the time is up.
  News Await(uint64_t seen, std::chrono::milliseconds patience) const;

 private:
  void Publish(v1::NodeState state);

  const Layout layout_;
  const WatchOptions options_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  News news_;
  std::string digest_;
  std::jthread thread_;
};

}  // namespace gpuform::agent
