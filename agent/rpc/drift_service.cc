#include "agent/rpc/drift_service.h"

#include "agent/drift/ledger.h"
#include "agent/drift/node_state.h"
#include "agent/engine/blob_writer.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

using namespace std::chrono_literals;

constexpr auto kUsualHeartbeat = 30s;
constexpr size_t kLongestReason = 500;

// The edits of a drop-in hold the values of its variables.
void HideVariables(v1::NodeState& state) {
  for (v1::Drift& drift : *state.mutable_drifts()) {
    if (Any(drift.edits(), [](auto& edit) { return Contains(edit.keys(), "environment"); }))
      drift.clear_edits();
  }
}

}  // namespace

Status DriftService::Examine(const grpc::ServerContext& context, bool deep,
                             v1::NodeState& state) const {
  const auto watched = watcher_ == nullptr ? nullptr : watcher_->Await(0, 0ms).state;
  watch::Job job;
  job.set_kind(watch::Job::EXAMINE);
  job.set_deep(deep);
  job.set_logs(watcher_ != nullptr);
  if (watched) *job.mutable_noticed() = watched->drifts();
  ASSIGN_OR_RETURN(state, LookAtNode(layout_, job, [&] { return context.IsCancelled(); }));
  if (watcher_ == nullptr) state.set_watch_trouble(TroubleWithoutDaemon(layout_, state.report()));
  if (watched) state.set_watch_trouble(watched->watch_trouble());
  if (!guard_.MayChange(context)) HideVariables(state);
  return OkStatus();
}

grpc::Status DriftService::Look(grpc::ServerContext* context, const v1::LookRequest* request,
                                v1::NodeState* state) {
  return guard_.Run(context, Access::kRead,
                    [&](const std::string&) { return Examine(*context, request->deep(), *state); });
}

grpc::Status DriftService::Hold(grpc::ServerContext* context, const v1::HoldRequest* request,
                                v1::NodeState* state) {
  return guard_.Run(context, Access::kChange, [&](const std::string& certified) -> Status {
    if (request->reason().size() > kLongestReason)
      return Invalid("a hold's reason may have {} bytes at most", kLongestReason);
    v1::HoldRequest hold = *request;
    hold.set_actor(Actor(request->actor(), certified));
    hold.set_reason(Printable(Join(Split(request->reason(), "\n"), " ")));
    RETURN_IF_ERROR(MakeStateFolder(layout_));
    RETURN_IF_ERROR(UpdateLedger(
        layout_, [&](watch::Ledger& ledger) { SetHold(ledger, hold, WallClock()); }, true));
    return Examine(*context, false, *state);
  });
}

Status DriftService::Stream(const grpc::ServerContext& context, const Watcher& watcher,
                            std::chrono::seconds heartbeat,
                            grpc::ServerWriter<v1::WatchEvent>& writer) const {
  uint64_t told = 0;
  auto beat_at = std::chrono::steady_clock::now() + heartbeat;
  while (!context.IsCancelled()) {
    const auto until_beat =
        std::chrono::ceil<std::chrono::milliseconds>(beat_at - std::chrono::steady_clock::now());
    // A caller that hangs up wakes nothing. A process of its own should end soon after it.
    const Watcher::News news =
        watcher.Await(told, std::min(until_beat, watcher_ == nullptr ? 200ms : 2000ms));
    if (news.stopped) return Unavailable("the agent is stopping");
    if (news.version == told && std::chrono::steady_clock::now() < beat_at) continue;
    RETURN_IF_ERROR(guard_.Recheck(context, Access::kRead));
    v1::WatchEvent event;
    if (std::exchange(told, news.version) != news.version) {
      *event.mutable_state() = *news.state;
      if (!guard_.MayChange(context)) HideVariables(*event.mutable_state());
    }
    if (!writer.Write(event)) break;
    beat_at = std::chrono::steady_clock::now() + heartbeat;
  }
  return OkStatus();
}

grpc::Status DriftService::Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                                 grpc::ServerWriter<v1::WatchEvent>* writer) {
  return guard_.Run(context, Access::kRead, [&](const std::string&) {
    const std::chrono::seconds asked(request->heartbeat_seconds());
    const std::chrono::seconds heartbeat = asked == 0s ? kUsualHeartbeat : asked;
    if (watcher_ != nullptr) return Stream(*context, *watcher_, heartbeat, *writer);
    Watcher own(layout_, {});
    own.Start();
    return Stream(*context, own, heartbeat, *writer);
  });
}

}  // namespace gpuform::agent
