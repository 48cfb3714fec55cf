// Whether a host serves: for the budget, before it is returned, and during its soak.
#include "common/findings.h"
#include "controller/rollout/escort.h"

namespace gpuform::controller {
namespace {

StatusOr<v1::Report> CheckNode(AgentClient& agent) { return agent.Check(false); }

// Those of an earlier try, which the new one will bring again if they still hold.
void ForgetDrainFindings(v1::Report& report) {
  auto& findings = *report.mutable_findings();
  findings.erase(std::remove_if(findings.begin(), findings.end(),
                                [](const v1::Finding& one) {
                                  return one.id() == "drain.kept" || one.id() == "drain.return";
                                }),
                 findings.end());
}

}  // namespace

std::string Escort::WhyUnfit(const v1::Report& status) {
  if (std::string error = FirstError(status); !error.empty()) return error;
  const Turn& turn = job_->turn;
  if (turn.changed() && !turn.back() && status.generation() != member_.to_generation())
    return Format("another change has taken it to generation {}", status.generation());
  const HostHealth health = JudgeHealth(status, member_, *agent_);
  if (!health.why.empty()) return health.why;
  if (IsFitToServe(status)) return "";
  for (const v1::Check& check : status.checks()) {
    if (check.id() == kCurrentCheck) continue;
    if (check.result() == v1::Check::UNKNOWN || check.result() == v1::Check::FAIL)
      return Format("{} of {}: {}", check.id(), check.subject(), check.evidence());
  }
  return "it is " + Lower(v1::Report::State_Name(status.state()));
}

HostHealth Escort::Health() {
  const auto status = Ask(CheckNode);
  if (!status.ok()) return HealthAfterError(status.status());
  HostHealth health = JudgeHealth(*status, member_, *agent_);
  if (health.state == HostHealth::kServes && drained_by_another_)
    return {HostHealth::kUnknown, "someone else has drained it"};
  return health;
}

StatusOr<StepResult> Escort::Return() {
  const Turn& turn = job_->turn;
  v1::Report& report = *member_.mutable_report();
  ForgetDrainFindings(report);
  StepResult result;
  if (turn.suspect()) {
    Doing("verifying that it can serve");
    const auto status = AskAtRest(CheckNode);
    const std::string unfit = status.ok() ? WhyUnfit(*status) : MessageOf(status.status());
    if (!unfit.empty() && !turn.drained()) {
      return Refused("it does not verify: {}", unfit).Id("change.failed");
    }
    if (!unfit.empty()) {
      return Refused("it was left drained, since it does not verify: {}", unfit)
          .Id("drain.kept")
          .Fix("`gpuform repair {}`, `rollback` and `apply` each return it once it verifies.",
               host_.name);
    }
    result.down = false;
    if (turn.changed() && !turn.failed()) {
      // What failed at an earlier try has been mended.
      if (!FirstError(report).empty()) *report.mutable_findings() = status->findings();
      report.set_state(status->state());
    }
  }
  if (!turn.drained()) return result;
  Doing("returning it to service");
  RETURN_IF_ERROR(ReturnHost(host_.drain, CallForDrain()));
  return result;
}

StatusOr<StepResult> Escort::Probe() {
  const auto status = AskAtRest([](AgentClient& agent) { return agent.Check(false, true); });
  v1::Report& report = *member_.mutable_report();
  if (!status.ok()) {
    StepResult result = Failure(status.status());
    result.verdict = StepResult::kLost;
    return result;
  }
  const std::string unfit = WhyUnfit(*status);
  if (unfit.empty() && FirstError(report).empty()) return StepResult();
  report.set_state(status->state());
  *report.mutable_findings() = status->findings();
  if (unfit.empty()) return StepResult();
  StepResult result = Failure(Refused("it failed during its soak: {}", unfit).Id("rollout.soak"));
  result.down = JudgeHealth(*status, member_, *agent_).state != HostHealth::kServes;
  return result;
}

}  // namespace gpuform::controller
