// Reaching the node, and the steps before the switch.
#include "controller/rollout/escort.h"

#include <thread>

#include "common/findings.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::controller {
namespace {

std::string NameOfBlob(const v1::Stack& stack, const std::string& sha256) {
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    for (const v1::Artifact& one : toolkit.artifacts()) {
      if (one.sha256() == sha256) return one.component() + " " + one.version();
    }
  }
  for (const v1::Python& python : stack.python()) {
    for (const v1::Wheel& one : python.wheels()) {
      if (one.sha256() == sha256) return one.name() + " " + one.version();
    }
    const v1::Wheel& installer = python.installer();
    if (installer.sha256() == sha256) return installer.name() + " " + installer.version();
  }
  return sha256;
}

Error Stale(const std::string& why) {
  return Refused("{}", why).Id("plan.stale").Fix("Run the command again to see the new plan.");
}

bool GoesFurther(const v1::Plan& plan, const v1::Plan& agreed) {
  return Any(plan.restarts(), [&](auto& unit) { return !Contains(agreed.restarts(), unit); }) ||
         Any(plan.losses(), [&](auto& loss) { return !Contains(agreed.losses(), loss); });
}

const v1::PlanRequest& RequestOf(const Rollout& rollout, int index) {
  const auto found = rollout.requests.find(rollout.members[index].request());
  return found == rollout.requests.end() ? v1::PlanRequest::default_instance() : found->second;
}

}  // namespace

Escort::Escort(const Rollout& rollout, int index, std::unique_ptr<AgentClient> agent,
               const Means& means)
    : means_(means),
      rollout_(rollout.id),
      order_(rollout.order),
      request_(RequestOf(rollout, index)),
      in_company_(std::count_if(rollout.members.begin(), rollout.members.end(),
                                [](auto& one) { return !one.request().empty(); }) > 1),
      member_(rollout.members[index]),
      host_(HostAt(member_.address())),
      agent_(std::move(agent)),
      reserved_(agent_ != nullptr && !member_.request().empty()),
      plan_(member_.agreed()) {}

StepResult Escort::Run(const Job& job) {
  Progress::Task task(means_.progress, host_.name);
  job_ = &job;
  task_ = &task;
  const Turn::Step step = job.turn.step();
  const StatusOr<StepResult> result = step == Turn::STAGE    ? Stage()
                                      : step == Turn::DRAIN  ? Drain()
                                      : step == Turn::SWITCH ? Switch()
                                      : step == Turn::RETURN ? Return()
                                                             : Probe();
  StepResult ended = result.ok() ? *result : Failure(result.status());
  if (step == Turn::DRAIN && !job.was_drained && !drain_ran_) ended.not_drained = true;
  drain_ran_ = false;
  job_ = nullptr;
  task_ = nullptr;
  return ended;
}

bool Escort::HasProtocol3() const {
  return agent_ != nullptr && agent_->hello().protocol() >= kStagingProtocol;
}

StatusOr<v1::Report> Escort::Ask(const Call& call) {
  if (agent_ != nullptr) {
    StatusOr<v1::Report> answer = call(*agent_);
    if (!absl::IsUnavailable(answer.status())) return answer;
    agent_.reset();
  }
  reserved_ = false;
  ASSIGN_OR_RETURN(agent_, means_.connect(host_));
  return call(*agent_);
}

StatusOr<v1::Report> Escort::AskAtRest(const Call& call) {
  ASSIGN_OR_RETURN(v1::Report report, Ask(call));
  if (report.plan().busy()) Doing("waiting, since " + FirstError(report));
  while (report.plan().busy()) {
    if (job_->stop.stop_requested()) return absl::CancelledError("it was stopped");
    if (report.plan().unattended() || job_->turn.step() == Turn::SWITCH) {
      ASSIGN_OR_RETURN(overheard_, agent_->Attach([&](const auto& doing) { Doing(doing); }));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    ASSIGN_OR_RETURN(report, Ask(call));
  }
  if (!report.plan().needs_recovery()) return report;
  Doing("undoing a change that was interrupted");
  ASSIGN_OR_RETURN(report, agent_->Recover(means_.actor));
  return FirstError(report).empty() ? Ask(call) : report;
}

Status Escort::Reserve() {
  if (reserved_) return OkStatus();
  ASSIGN_OR_RETURN(const v1::Report report, Ask([&](AgentClient& agent) -> StatusOr<v1::Report> {
                     if (!HasProtocol3()) return v1::Report();
                     return agent.Reserve(order_.token(), means_.actor);
                   }));
  for (const v1::Finding& finding : report.findings()) {
    if (Blocks(finding))
      return Refused("{}", finding.summary()).Id(finding.id()).Fix("{}", finding.fix());
  }
  reserved_ = true;
  return OkStatus();
}

v1::ApplyRequest Escort::Request() const {
  v1::ApplyRequest request;
  if (job_->turn.back()) {
    request.mutable_request()->mutable_rollback()->set_to(member_.from_generation());
  } else {
    *request.mutable_request() = request_;
    request.set_discard_local(!member_.agreed().losses().empty());
  }
  request.set_token(plan_.token());
  request.set_actor(means_.actor);
  request.set_package_wait_seconds(order_.package_wait_seconds());
  request.set_reservation(order_.token());
  return request;
}

Status Escort::CheckGeneration(uint32_t generation) const {
  if (generation == member_.from_generation()) return OkStatus();
  // Going back from elsewhere would undo what someone else has done.
  const bool moved = job_->turn.back() ? generation != member_.to_generation()
                                       : request_.has_rollback() && !request_.rollback().has_to();
  if (!moved) return OkStatus();
  return Refused("it was not rolled back, since another change has taken it to generation {}",
                 generation)
      .Id("plan.stale")
      .Fix("Choose one of `gpuform generations {}`, and give it to `gpuform rollback --to`.",
           host_.name);
}

StatusOr<bool> Escort::Plan() {
  const bool back = job_->turn.back();
  if (!member_.plan_again() && !back && !job_->again) return true;
  const v1::PlanRequest request = Request().request();
  ASSIGN_OR_RETURN(v1::Report report,
                   AskAtRest([&](AgentClient& agent) { return agent.Plan(request); }));
  if (!host_.drain.before.empty() && job_->turn.step() != Turn::SWITCH) ExcuseBusyGpus(report);
  if (!FirstError(report).empty()) {
    Refusal(std::move(report));
    return false;
  }
  RETURN_IF_ERROR(CheckGeneration(report.generation()));
  if (report.plan().token().empty()) return Stale("the node has changed since the plan was made");
  plan_ = report.plan();
  if (back) return true;
  if (GoesFurther(plan_, member_.agreed())) {
    return Stale("the change would now restart or lose more than was agreed");
  }
  member_.set_from_generation(report.generation());
  *report.mutable_plan() = member_.agreed();
  *member_.mutable_report() = std::move(report);
  return true;
}

Status Escort::SendBlobs() {
  const v1::Stack& stack = request_.stack();
  // Nothing is sent unless everything can be.
  for (const std::string& sha256 : plan_.needs_blobs()) {
    if (IsSha256(sha256) && Exists(means_.cache.Path(sha256))) continue;
    return Refused("neither the node nor the download cache has an intact copy of the archive {}",
                   NameOfBlob(stack, sha256))
        .Id("artifact.missing")
        .Fix("Apply the playbook that names it: the controller then fetches it again.");
  }
  uint64_t sent = 0;
  for (const std::string& sha256 : plan_.needs_blobs()) {
    if (job_->stop.stop_requested()) return absl::CancelledError("it was stopped");
    Doing("sending " + NameOfBlob(stack, sha256));
    const auto advance = [&](size_t bytes) {
      task_->Advance(sent += bytes, plan_.transfer_bytes());
    };
    const std::string path = means_.cache.Path(sha256);
    const auto put = Ask([&](AgentClient& agent) -> StatusOr<v1::Report> {
      RETURN_IF_ERROR(agent.PutBlob(sha256, path, advance));
      return v1::Report();
    });
    // A rollback or a resumed rollout sends what was fetched long ago.
    if (absl::IsDataLoss(put.status()) && Sha256OfFile(path).value_or("") != sha256) {
      return Corrupt("the download cache's copy of the archive {} is damaged",
                     NameOfBlob(stack, sha256))
          .Id("artifact.hash")
          .Fix("Apply the playbook that names it: the controller then fetches it again.");
    }
    RETURN_IF_ERROR(put.status());
  }
  plan_.clear_needs_blobs();
  return OkStatus();
}

StatusOr<StepResult> Escort::Stage() {
  ASSIGN_OR_RETURN(const bool planned, Plan());
  if (!planned) return Refusal(member_.report());
  RETURN_IF_ERROR(Reserve());
  RETURN_IF_ERROR(SendBlobs());
  if (job_->stop.stop_requested()) return absl::CancelledError("it was stopped");
  const Turn& turn = job_->turn;
  // With no one to wait for, the switch does its own staging while the host still serves.
  if (!HasProtocol3() || turn.trivial() || !(turn.has_drain() || in_company_)) return StepResult();
  member_.set_plan_again(true);
  ASSIGN_OR_RETURN(v1::Report report,
                   agent_->Stage(Request(), [&](const auto& doing) { Doing(doing); }));
  if (!FirstError(report).empty()) return Refusal(std::move(report));
  return StepResult();
}

DrainCall Escort::CallForDrain() const {
  return {host_.name, rollout_, [this](const std::string& line) { Doing(line); }, job_->stop};
}

StatusOr<StepResult> Escort::Drain() {
  // A host that would refuse is not drained for nothing, nor is its replica restarted.
  ASSIGN_OR_RETURN(const bool planned, Plan());
  if (!planned) return Refusal(member_.report());
  RETURN_IF_ERROR(Reserve());
  if (!job_->turn.drained()) return StepResult();
  Doing("draining");
  drain_ran_ = true;
  ASSIGN_OR_RETURN(const bool ours, DrainHost(host_.drain, CallForDrain()));
  // Jobs have ended meanwhile, and hours may have passed.
  member_.set_plan_again(true);
  drained_by_another_ = !ours;
  if (!ours) Doing("someone else has drained it, so it will stay drained");
  return StepResult{.not_drained = !ours};
}

StepResult Escort::Refusal(v1::Report report) {
  if (job_->turn.back()) {
    // It keeps the report of how it came by the new stack.
    member_.mutable_report()->set_state(v1::Report::FAILED);
    for (const v1::Finding& finding : report.findings()) {
      const auto same = [&](const auto& one) { return one.summary() == finding.summary(); };
      if (!Any(member_.report().findings(), same))
        *member_.mutable_report()->add_findings() = finding;
    }
  } else {
    report.set_outcome(v1::Report::REFUSED);
    *member_.mutable_report() = report;
  }
  member_.set_plan_again(true);
  return {.verdict = StepResult::kFailed, .why = FirstError(report), .untouched = true};
}

StepResult Escort::Failure(const Status& error) {
  if (absl::IsCancelled(error)) return {.verdict = StepResult::kCancelled};
  StepResult result = {.verdict = StepResult::kFailed, .why = MessageOf(error), .untouched = true};
  v1::Report& report = *member_.mutable_report();
  AddFailure(report, error, "node.error");
  member_.set_plan_again(true);
  const bool changed = job_->turn.changed() || job_->turn.step() == Turn::RETURN;
  if (absl::IsUnavailable(error)) {
    result.down = true;
    report.set_state(v1::Report::UNREACHABLE);
    if (!changed) report.clear_outcome();
  } else if (!changed) {
    report.set_outcome(v1::Report::REFUSED);
  }
  if (!changed) report.clear_plan();
  return result;
}

}  // namespace gpuform::controller
