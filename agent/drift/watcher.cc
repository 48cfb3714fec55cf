#include "agent/drift/watcher.h"

#include "agent/drift/node_state.h"
#include "agent/drift/watch_loop.h"

namespace gpuform::agent {

void Watcher::Start() {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    RunWatchLoop(layout_, options_, stop,
                 [this](v1::NodeState state) { Publish(std::move(state)); });
  });
}

void Watcher::Stop() {
  thread_.request_stop();
  const std::lock_guard lock(mutex_);
  snapshot_.stopped = true;
  changed_.notify_all();
}

Watcher::Snapshot Watcher::WaitForChange(uint64_t known_version,
                                         std::chrono::milliseconds timeout) const {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout,
                    [&] { return snapshot_.version != known_version || snapshot_.stopped; });
  return snapshot_;
}

void Watcher::Publish(v1::NodeState state) {
  const std::string digest = DigestOfState(state);
  const std::lock_guard lock(mutex_);
  snapshot_.state = std::make_shared<const v1::NodeState>(std::move(state));
  if (std::exchange(digest_, digest) == digest) return;
  ++snapshot_.version;
  changed_.notify_all();
}

}  // namespace gpuform::agent
