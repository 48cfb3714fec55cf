// Any number of DriftWatch.Watch streams on one gRPC completion queue, so that a large fleet needs
// no thread for each host. Use it from one thread, except for Wake.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "controller/transport/agent_client.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

class WatchCalls {
 public:
  struct Event {
    enum Kind { kState, kHeartbeat, kEnd };
    size_t id = 0;
    Kind kind = kEnd;
    // The node's state for kState. For kEnd, the error with which the stream ended.
    StatusOr<v1::NodeState> state;
  };

  WatchCalls();
  // Cancels the streams, and waits for them to end.
  ~WatchCalls();

  // Opens a stream whose events carry `id`. `agent` must last, and `id` must not be used again,
  // until the call's kEnd.
  void Open(size_t id, AgentClient& agent, std::chrono::seconds heartbeat);
  // Cancels that stream. Next still delivers its kEnd.
  void Cancel(size_t id);
  // Waits for the next event of any stream. It may return early with nothing.
  std::optional<Event> Next(std::chrono::milliseconds timeout);
  // Makes Next return. Safe to call from any thread.
  void Wake();

 private:
  struct Call;
  struct Queue;
  std::unique_ptr<Queue> queue_;
};

}  // namespace gpuform::controller
