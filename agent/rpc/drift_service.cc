#include "agent/rpc/drift_service.h"

#include "agent/drift/drift_history.h"
#include "agent/drift/node_state.h"
#include "agent/state/blob_writer.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

using namespace std::chrono_literals;

constexpr auto kDefaultHeartbeat = 30s;
constexpr size_t kMaxReasonBytes = 500;

// The edits for a drop-in hold the values of its variables, which a viewer may not see.
void HideVariables(v1::NodeState& state) {
  for (v1::Drift& drift : *state.mutable_drifts()) {
    if (Any(drift.edits(), [](auto& edit) { return Contains(edit.keys(), "environment"); }))
      drift.clear_edits();
  }
}

}  // namespace

Status DriftService::ScanNow(const grpc::ServerContext& context, bool deep,
                             v1::NodeState& state) const {
  const auto watched = watcher_ == nullptr ? nullptr : watcher_->WaitForChange(0, 0ms).state;
  watch::Job job;
  job.set_kind(watch::Job::FULL_SCAN);
  job.set_deep(deep);
  job.set_logs(watcher_ != nullptr);
  if (watched) *job.mutable_noticed() = watched->drifts();
  ASSIGN_OR_RETURN(state, ScanNodeInChild(layout_, job, [&] { return context.IsCancelled(); }));
  if (watcher_ == nullptr) state.set_watch_trouble(MissingDaemonWarning(layout_, state.report()));
  if (watched) state.set_watch_trouble(watched->watch_trouble());
  if (!guard_.MayChange(context)) HideVariables(state);
  return OkStatus();
}

grpc::Status DriftService::Look(grpc::ServerContext* context, const v1::LookRequest* request,
                                v1::NodeState* state) {
  return guard_.Run(context, Access::kRead,
                    [&](const std::string&) { return ScanNow(*context, request->deep(), *state); });
}

grpc::Status DriftService::Hold(grpc::ServerContext* context, const v1::HoldRequest* request,
                                v1::NodeState* state) {
  return guard_.Run(context, Access::kChange, [&](const std::string& certificate_name) -> Status {
    if (request->reason().size() > kMaxReasonBytes)
      return Invalid("a hold's reason may have {} bytes at most", kMaxReasonBytes);
    v1::HoldRequest hold = *request;
    hold.set_actor(Actor(request->actor(), certificate_name));
    hold.set_reason(Printable(Join(Split(request->reason(), "\n"), " ")));
    RETURN_IF_ERROR(MakeStateFolder(layout_));
    RETURN_IF_ERROR(UpdateDriftHistory(
        layout_, [&](DriftHistory& history) { SetHold(history, hold, WallClock()); },
        IfDamaged::kStartAfresh));
    return ScanNow(*context, false, *state);
  });
}

Status DriftService::StreamStates(const grpc::ServerContext& context, const Watcher& watcher,
                                  std::chrono::seconds heartbeat,
                                  grpc::ServerWriter<v1::WatchEvent>& writer) const {
  uint64_t sent_version = 0;
  auto heartbeat_at = std::chrono::steady_clock::now() + heartbeat;
  while (!context.IsCancelled()) {
    const auto until_heartbeat = std::chrono::ceil<std::chrono::milliseconds>(
        heartbeat_at - std::chrono::steady_clock::now());
    // Nothing wakes this thread when the caller hangs up, so poll for that. A process that serves
    // only this caller polls more often, so that it exits promptly.
    const auto poll_interval = watcher_ == nullptr ? 200ms : 2000ms;
    const Watcher::Snapshot snapshot =
        watcher.WaitForChange(sent_version, std::min(until_heartbeat, poll_interval));
    if (snapshot.stopped) return Unavailable("the agent is stopping");
    if (snapshot.version == sent_version && std::chrono::steady_clock::now() < heartbeat_at)
      continue;
    // The certificate may have been revoked, or have expired, since the stream began.
    RETURN_IF_ERROR(guard_.Recheck(context, Access::kRead));
    v1::WatchEvent event;
    if (std::exchange(sent_version, snapshot.version) != snapshot.version) {
      *event.mutable_state() = *snapshot.state;
      if (!guard_.MayChange(context)) HideVariables(*event.mutable_state());
    }
    if (!writer.Write(event)) break;
    heartbeat_at = std::chrono::steady_clock::now() + heartbeat;
  }
  return OkStatus();
}

grpc::Status DriftService::Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                                 grpc::ServerWriter<v1::WatchEvent>* writer) {
  return guard_.Run(context, Access::kRead, [&](const std::string&) {
    const std::chrono::seconds asked(request->heartbeat_seconds());
    const std::chrono::seconds heartbeat = asked == 0s ? kDefaultHeartbeat : asked;
    if (watcher_ != nullptr) return StreamStates(*context, *watcher_, heartbeat, *writer);
    Watcher own(layout_, {});
    own.Start();
    return StreamStates(*context, own, heartbeat, *writer);
  });
}

}  // namespace gpuform::agent
