// Any number of DriftWatch.Watch calls, with no thread of their own. Use it from one thread, but
// for Wake.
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
    // At the end: why it ended.
    StatusOr<v1::NodeState> state;
  };

  WatchCalls();
  // Ends the calls.
  ~WatchCalls();

  // `agent` must last, and `id` must not be used again, until the call's kEnd.
  void Open(size_t id, AgentClient& agent, std::chrono::seconds heartbeat);
  // Its kEnd follows.
  void Cancel(size_t id);
  // It may return early with nothing.
  std::optional<Event> Next(std::chrono::milliseconds patience);
  // Makes Next return. Safe to call from any thread.
  void Wake();

 private:
  struct Call;
  struct Queue;
  std::unique_ptr<Queue> queue_;
};

}  // namespace gpuform::controller
