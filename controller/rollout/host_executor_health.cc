// The steps that ask whether a host serves: before it is returned, and during its soak.
#include "common/findings.h"
#include "controller/rollout/host_executor.h"

namespace gpuform::controller {
namespace {

bool IsAboutFailedReturn(const v1::Finding& finding) {
  return finding.id() == FindingId::kDrainKept || finding.id() == FindingId::kDrainReturn;
}

}  // namespace

NodeSession::Request HostExecutor::StatusRequest(bool smoke) const {
  return [smoke, reservation = order_.token(),
          was_left_drained = member_.was_left_drained()](AgentClient& agent) {
    if (!was_left_drained) return agent.Check(/*verify=*/false, smoke, reservation);
    // The fault for which a host was left drained is older than this rollout, and must still count.
    // So the GPUs are first judged as they are, and only then by how they were before the change.
    auto status = agent.Check(/*verify=*/false, smoke, "");
    if (!status.ok() || !IsFitToServe(*status)) return status;
    return agent.Check(/*verify=*/false, /*smoke=*/false, reservation);
  };
}

std::optional<std::string> HostExecutor::WhyUnfit(const v1::Report& status) {
  if (HasBlockingFinding(status)) return FirstError(status);
  if (job_->host.stack == StackState::kNew && status.generation() != member_.to_generation()) {
    return Format("another change has taken it to generation {}", status.generation());
  }
  const HostHealth health = HealthFromStatus(status, member_, session_.client());
  if (health.state != Health::kServing) return health.why;
  if (IsFitToServe(status)) return std::nullopt;
  for (const v1::Check& check : status.checks()) {
    // A unit that only awaits a restart is not what makes the node unfit.
    if (check.id() == CheckId::kServiceCurrent) continue;
    if (check.result() == v1::Check::UNKNOWN || check.result() == v1::Check::FAIL) {
      return Format("{} of {}: {}", check.id(), check.subject(), check.evidence());
    }
  }
  return "it is " + Lower(v1::Report::State_Name(status.state()));
}

HostHealth HostExecutor::AskHealth() {
  const auto status = session_.Ask(StatusRequest());
  if (!status.ok()) return HealthFromError(status.status());
  if (auto taken = ReservedElsewhere(*status, context_.reservation.records())) return *taken;
  HostHealth health = HealthFromStatus(*status, member_, session_.client());
  if (health.state == Health::kServing && drained_by_another_) {
    return {Health::kUnknown, "someone else has drained it"};
  }
  return health;
}

void HostExecutor::WatchServing(const std::function<void()>& on_news) {
  if (!session_.connected()) return;
  session_.client().WatchServing({member_.units().begin(), member_.units().end()}, on_news);
}

StatusOr<StepResult> HostExecutor::Return() {
  const HostProgress& host = job_->host;
  v1::Report& report = *member_.mutable_report();
  // These are from an earlier try. This one will bring them again if they still hold.
  auto& findings = *report.mutable_findings();
  findings.erase(std::remove_if(findings.begin(), findings.end(), IsAboutFailedReturn),
                 findings.end());
  StepResult result;
  if (host.must_verify) {
    ShowActivity("verifying that it can serve");
    const auto status = AskWhenIdle(StatusRequest());
    const std::optional<std::string> unfit =
        status.ok() ? WhyUnfit(*status) : MessageOf(status.status());
    if (unfit) {
      if (!host.IsDrained()) {
        return Refused("it does not verify: {}", *unfit).Id(FindingId::kChangeFailed);
      }
      return Refused("it was left drained, since it does not verify: {}", *unfit)
          .Id(FindingId::kDrainKept)
          .Fix("`gpuform repair {}`, `rollback` and `apply` each return it once it verifies.",
               target_.name);
    }
    result.health = Health::kServing;
    if (host.HasNewStack() && !host.HasFailed()) {
      // Whatever failed at an earlier try has been fixed since.
      if (HasBlockingFinding(report)) findings = status->findings();
      report.set_state(status->state());
    }
  }
  if (!host.IsDrained()) return result;
  // A controller that has taken over may have drained the host anew. The node would know of it.
  if (job_->is_unrecorded || !job_->holds_lease()) RETURN_IF_ERROR(Reserve());
  ShowActivity("returning it to service");
  RETURN_IF_ERROR(ReturnHost(target_.drain, MakeDrainCall()));
  return result;
}

StatusOr<StepResult> HostExecutor::Probe() {
  const auto status = AskWhenIdle(StatusRequest(/*smoke=*/true));
  if (!status.ok()) {
    // Silence does not show that the new stack is bad, so the canary is not rolled back for it.
    StepResult result = EndWithError(status.status());
    result.verdict = StepResult::kLost;
    return result;
  }
  v1::Report& report = *member_.mutable_report();
  const std::optional<std::string> unfit = WhyUnfit(*status);
  // A passing probe replaces the report's findings only to clear an earlier try's error.
  if (unfit || HasBlockingFinding(report)) {
    report.set_state(status->state());
    *report.mutable_findings() = status->findings();
  }
  if (!unfit) return StepResult();
  StepResult result =
      EndWithError(Refused("it failed during its soak: {}", *unfit).Id(FindingId::kRolloutSoak));
  const bool serves =
      HealthFromStatus(*status, member_, session_.client()).state == Health::kServing;
  result.health = serves ? Health::kServing : Health::kDown;
  return result;
}

}  // namespace gpuform::controller
