// The switch, and finding out how one ended that was not heard to its end.
#include <thread>

#include "common/findings.h"
#include "controller/rollout/escort.h"

namespace gpuform::controller {
namespace {

// Long enough for an agent to restart. A node that reboots is left to `rollout resume`.
constexpr std::chrono::seconds kPatience{10};

bool HasFinding(const v1::Report& report, std::string_view id) {
  return Any(report.findings(), [&](const v1::Finding& one) { return one.id() == id; });
}

}  // namespace

StepResult ResultOfSwitch(const v1::Report& report) {
  const v1::Report::Outcome outcome = report.outcome();
  StepResult result = {
      .why = FirstError(report),
      .switched = outcome == v1::Report::CHANGED || outcome == v1::Report::UNCHANGED,
      .untouched = outcome == v1::Report::REFUSED};
  if (!result.switched && result.why.empty())
    result.why = "it ended as " + Lower(v1::Report::Outcome_Name(outcome));
  if (!result.why.empty()) result.verdict = StepResult::kFailed;
  const bool service_down =
      HasFinding(report, "service.down") || Any(report.checks(), ShowsServiceDown);
  if (outcome == v1::Report::ROLLBACK_FAILED || HasFinding(report, "service.lost") ||
      (result.switched && service_down)) {
    result.down = true;
  }
  return result;
}

v1::Report WithLastChange(v1::Report status) {
  const v1::LastChange last = status.last_change();
  status.set_outcome(last.outcome());
  // It has been heard now.
  auto& findings = *status.mutable_findings();
  findings.erase(std::remove_if(findings.begin(), findings.end(),
                                [](const auto& one) { return one.id() == "change.unheard"; }),
                 findings.end());
  status.mutable_findings()->MergeFrom(last.findings());
  if (!last.findings().empty()) status.set_state(v1::Report::FAILED);
  return status;
}

StatusOr<std::optional<v1::Report>> Escort::ReadBack() {
  using Heard = std::optional<v1::Report>;
  Doing("asking how its change ended");
  overheard_.Clear();
  ASSIGN_OR_RETURN(v1::Report status,
                   AskAtRest([](AgentClient& agent) { return agent.Check(false); }));
  const bool followed = overheard_.outcome() != v1::Report::OUTCOME_UNSPECIFIED;
  // Only an undo that has failed gives an outcome here.
  if (status.outcome() != v1::Report::OUTCOME_UNSPECIFIED) return Heard(status);
  const uint32_t before = job_->turn.back() ? member_.to_generation() : member_.from_generation();
  if (HasProtocol3()) {
    if (status.last_change().id() == job_->change_id) {
      // What it has followed may have been a repair that came after it.
      const bool is_ours = followed && overheard_.outcome() == status.last_change().outcome();
      return Heard(is_ours ? overheard_ : WithLastChange(status));
    }
    if (status.generation() == before) return Heard();
    // Its note of the switch is damaged, or has given way to a repair's. Its stack tells as much.
    ASSIGN_OR_RETURN(const v1::Report planned, AskAtRest([&](AgentClient& agent) {
                       return agent.Plan(Request().request());
                     }));
    const bool has_our_stack = planned.changes().empty() || planned.state() == v1::Report::DRIFTED;
    if (planned.plan().token().empty() || !has_our_stack) return Heard();
    status.set_outcome(v1::Report::CHANGED);
    return Heard(status);
  }
  if (followed) return Heard(overheard_);
  // An older agent does not remember. It is not tried again, since it may have been restarted.
  status.set_outcome(status.generation() == before ? v1::Report::ROLLED_BACK : v1::Report::CHANGED);
  if (status.generation() == before) {
    AddFailure(status, Refused("its change was not heard to its end, and it has its old stack"),
               "change.interrupted");
  }
  return Heard(status);
}

StatusOr<std::optional<v1::Report>> Escort::ReadBackPatiently() {
  const auto end = std::chrono::steady_clock::now() + kPatience;
  while (true) {
    agent_.reset();
    auto heard = ReadBack();
    if (!absl::IsUnavailable(heard.status()) || std::chrono::steady_clock::now() >= end)
      return heard;
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
}

StepResult Escort::Judge(v1::Report report) {
  StepResult result = ResultOfSwitch(report);
  member_.set_plan_again(true);
  if (!job_->turn.back()) {
    member_.set_to_generation(report.generation());
    if (report.changes().empty() && report.outcome() != v1::Report::UNCHANGED)
      *report.mutable_changes() = member_.report().changes();
    // The node's own copy no longer counts what was sent.
    if (!report.changes().empty()) *report.mutable_plan() = member_.agreed();
  } else if (result.switched) {
    // The rollback has succeeded, but the change has not.
    report.set_outcome(v1::Report::ROLLED_BACK);
    for (const v1::Finding& finding : member_.report().findings()) {
      if (Blocks(finding) && job_->turn.failed()) *report.add_findings() = finding;
    }
  } else {
    report.set_outcome(v1::Report::ROLLBACK_FAILED);
  }
  *member_.mutable_report() = std::move(report);
  return result;
}

StatusOr<StepResult> Escort::Switch() {
  const auto lost = [&](const Status& error) {
    member_.mutable_report()->clear_findings();
    StepResult result = Failure(error);
    member_.mutable_report()->clear_outcome();
    result.verdict = StepResult::kLost;
    result.untouched = false;
    return result;
  };
  if (job_->again) {
    const auto heard = ReadBack();
    if (!heard.ok()) return lost(heard.status());
    if (*heard) return Judge(**heard);
    if (!job_->wanted) return StepResult{.verdict = StepResult::kCancelled};
  }
  ASSIGN_OR_RETURN(const bool planned, Plan());
  if (!planned) return Refusal(member_.report());
  RETURN_IF_ERROR(Reserve());
  RETURN_IF_ERROR(SendBlobs());
  v1::ApplyRequest request = Request();
  request.set_change_id(job_->change_id);
  const auto report = agent_->Apply(request, [&](const auto& doing) { Doing(doing); });
  if (report.ok()) return Judge(*report);
  // Whatever broke the call, the node may have gone on with the change.
  const bool cut = absl::IsUnavailable(report.status());
  if (!cut && !HasProtocol3()) return report.status();
  const auto heard = ReadBackPatiently();
  if (!heard.ok()) return lost(report.status());
  if (*heard) return Judge(**heard);
  if (!cut) return report.status();
  return Refused("the connection was lost before the change began").Id("node.unreachable");
}

}  // namespace gpuform::controller
