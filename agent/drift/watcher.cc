#include "agent/drift/watcher.h"

#include "agent/drift/watch_loop.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

std::string DigestOf(v1::NodeState state) {
  for (v1::Check& check : *state.mutable_report()->mutable_checks()) {
    check.clear_checked_at();
    check.clear_cached();
    if (check.result() == v1::Check::PASS) check.clear_evidence();
  }
  return Sha256Of(state.SerializeAsString());
}

}  // namespace

void Watcher::Start() {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    RunWatchLoop(layout_, options_, stop,
                 [this](v1::NodeState state) { Publish(std::move(state)); });
  });
}

void Watcher::Stop() {
  thread_.request_stop();
  const std::lock_guard lock(mutex_);
  news_.stopped = true;
  changed_.notify_all();
}

Watcher::News Watcher::Await(uint64_t seen, std::chrono::milliseconds patience) const {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return news_.version != seen || news_.stopped; });
  return news_;
}

void Watcher::Publish(v1::NodeState state) {
  const std::string digest = DigestOf(state);
  const std::lock_guard lock(mutex_);
  news_.state = std::make_shared<const v1::NodeState>(std::move(state));
  if (std::exchange(digest_, digest) == digest) return;
  ++news_.version;
  changed_.notify_all();
}

}  // namespace gpuform::agent
