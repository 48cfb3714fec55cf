#include "controller/transport/watch_calls.h"

#include <grpcpp/alarm.h>
#include <grpcpp/channel.h>

#include <map>
#include <mutex>

#include "controller/transport/drift_client.h"
#include "gpuform/v1/drift.grpc.pb.h"

namespace gpuform::controller {
namespace {

// A Watch stream is meant to last, so even an end with OK is an error.
Status WhyEnded(const grpc::Status& status) {
  const std::string said = Printable(status.error_message());
  switch (status.error_code()) {
    case grpc::OK:
    case grpc::CANCELLED:
    case grpc::UNAVAILABLE:
      return Unavailable("the agent stopped answering{}", said.empty() ? "" : ": " + said)
          .Id(FindingId::kNodeUnreachable)
          .Fix("Check the host and its agent.");
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), said};
  }
}

}  // namespace

// One stream. It always has exactly one operation in the completion queue, tagged with its address.
struct WatchCalls::Call {
  enum Step { kStarting, kReading, kFinishing };
  size_t id = 0;
  Step step = kStarting;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReader<v1::WatchEvent>> reader;
  v1::WatchEvent read;
  grpc::Status status;
};

struct WatchCalls::Queue {
  grpc::CompletionQueue completions;
  std::map<size_t, Call> calls;
  std::mutex mutex;
  // Wake's alarm, guarded by `mutex`. It is set while it is in the queue, where its tag is null.
  std::optional<grpc::Alarm> alarm;
};

WatchCalls::WatchCalls() : queue_(std::make_unique<Queue>()) {}

WatchCalls::~WatchCalls() {
  for (auto& [id, call] : queue_->calls) call.context.TryCancel();
  while (!queue_->calls.empty()) Next(std::chrono::seconds(1));
  queue_->completions.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_->completions.Next(&tag, &ok);) {
  }
}

void WatchCalls::Open(size_t id, AgentClient& agent, std::chrono::seconds heartbeat) {
  Call& call = queue_->calls[id];
  call.id = id;
  v1::WatchRequest request;
  request.set_heartbeat_seconds(heartbeat.count());
  call.reader = v1::DriftWatch::Stub(DriftClient(agent).channel())
                    .AsyncWatch(&call.context, request, &queue_->completions, &call);
}

void WatchCalls::Cancel(size_t id) { queue_->calls.at(id).context.TryCancel(); }

void WatchCalls::Wake() {
  const std::lock_guard lock(queue_->mutex);
  if (queue_->alarm) return;
  queue_->alarm.emplace().Set(&queue_->completions, gpr_inf_past(GPR_CLOCK_MONOTONIC), nullptr);
}

std::optional<WatchCalls::Event> WatchCalls::Next(std::chrono::milliseconds timeout) {
  void* tag = nullptr;
  bool ok = false;
  const gpr_timespec deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                             gpr_time_from_millis(timeout.count(), GPR_TIMESPAN));
  if (queue_->completions.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) {
    return std::nullopt;
  }
  if (tag == nullptr) {
    const std::lock_guard lock(queue_->mutex);
    queue_->alarm.reset();
    return std::nullopt;
  }
  Call& call = *static_cast<Call*>(tag);
  if (call.step == Call::kFinishing) {
    Event end = {call.id, Event::kEnd, WhyEnded(call.status)};
    queue_->calls.erase(end.id);
    return end;
  }
  if (!ok) {
    call.step = Call::kFinishing;
    call.reader->Finish(&call.status, &call);
    return std::nullopt;
  }
  std::optional<Event> event;
  if (call.read.has_state()) {
    event = Event{call.id, Event::kState, std::move(*call.read.mutable_state())};
  } else if (call.step == Call::kReading) {
    event = Event{call.id, Event::kHeartbeat, v1::NodeState()};
  }
  call.read.Clear();
  call.step = Call::kReading;
  call.reader->Read(&call.read, &call);
  return event;
}

}  // namespace gpuform::controller
