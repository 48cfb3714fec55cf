#include "controller/fleet/node_session.h"

#include <thread>

#include "common/findings.h"

namespace gpuform::controller {
namespace {

constexpr std::chrono::milliseconds kBusyPollInterval{200};

// The node's account of who is changing it.
std::string BusyReason(const v1::Report& report) {
  const auto busy = std::ranges::find_if(report.findings(), Blocks);
  return busy == report.findings().end() ? "another change is running" : busy->summary();
}

}  // namespace

bool HasBlockingFinding(const v1::Report& report) { return Any(report.findings(), Blocks); }

StatusOr<v1::Report> NodeSession::Ask(const Request& request) {
  if (connected()) {
    StatusOr<v1::Report> answer = request(*client_);
    if (!absl::IsUnavailable(answer.status()) || !reconnect_) return answer;
    Disconnect();
  }
  if (!reconnect_) return Unavailable("there is no connection to the agent");
  ASSIGN_OR_RETURN(client_, reconnect_());
  return request(*client_);
}

StatusOr<v1::Report> NodeSession::AskWhenIdle(const Request& request, const WaitOptions& options,
                                              const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(v1::Report report, Ask(request));
  for (bool announced = false; report.plan().busy(); announced = true) {
    const bool attach = report.plan().unattended() || options.if_busy == IfBusy::kAttach;
    if (!attach && options.if_busy == IfBusy::kGiveUp) return report;
    if (!announced) progress("waiting, since " + BusyReason(report));
    if (options.stop.stop_requested()) return absl::CancelledError("it was stopped");
    if (attach) {
      ASSIGN_OR_RETURN(v1::Report ended, client_->Attach(progress));
      if (options.on_change_ended && options.on_change_ended(ended)) return ended;
    }
    std::this_thread::sleep_for(kBusyPollInterval);
    ASSIGN_OR_RETURN(report, Ask(request));
  }
  if (!options.recover || !report.plan().needs_recovery()) return report;

  progress("undoing a change that was interrupted");
  ASSIGN_OR_RETURN(report, Recover(/*restore_records=*/false));
  if (HasBlockingFinding(report)) return report;
  return Ask(request);
}

StatusOr<v1::Report> NodeSession::Reserve(const std::string& reservation_id) {
  if (connected() && client_->holds_reservation()) return v1::Report();
  return Ask([&](AgentClient& agent) { return agent.Reserve(reservation_id, actor_); });
}

StatusOr<bool> NodeSession::AwaitUnreserved(const ProgressCallback& progress) {
  // The only way to learn whether a node is reserved is to try to reserve it.
  const auto try_to_reserve = [&](AgentClient& agent) {
    StatusOr<v1::Report> answer = agent.Reserve("in waiting", actor_);
    agent.Release();
    return answer;
  };
  for (bool waited = false;; waited = true) {
    ASSIGN_OR_RETURN(const v1::Report answer, Ask(try_to_reserve));
    if (answer.findings().empty() || answer.findings(0).id() != FindingId::kNodeBusy) return waited;
    if (!waited) progress("waiting, since " + answer.findings(0).summary());
    std::this_thread::sleep_for(kBusyPollInterval);
  }
}

StatusOr<v1::Report> NodeSession::Recover(bool restore_records) {
  return client_->Recover(actor_, restore_records);
}

}  // namespace gpuform::controller
