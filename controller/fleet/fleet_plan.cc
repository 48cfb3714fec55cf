// Getting a plan from each host.
#include <thread>

#include "common/protocol.h"
#include "common/sha256.h"
#include "controller/fleet/fleet.h"

namespace gpuform::controller {
namespace {

// The first in which a stack may have environments and services. An older agent would ignore them.
constexpr uint32_t kPythonProtocol = 2;

Status CheckProtocol(const StackSpec& spec, const v1::HelloResponse& agent) {
  const v1::Stack& stack = spec.stack;
  const auto cannot = [&](const char* what) -> Status {
    return Refused("agent {} cannot {}", Printable(agent.version()), what)
        .Id("agent.version")
        .Fix("`gpuform enroll` upgrades it.");
  };
  if (agent.protocol() < kPythonProtocol && !(stack.python().empty() && stack.services().empty()))
    return cannot("manage Python environments or services");
  if (agent.protocol() < kDriftProtocol && spec.drift.repair()) return cannot("repair drift");
  // An older agent would not see the key, and would rebuild what must be left alone.
  if (agent.protocol() < kStagingProtocol && KeepsAsFound(stack))
    return cannot("keep anything `as_found`");
  return OkStatus();
}

// The playbook names packages, but their markers may exclude them all on this host.
Status CheckNoEnvironmentIsEmpty(const v1::Stack& stack) {
  for (const v1::Python& python : stack.python()) {
    if (python.as_found() || !python.wheels().empty() || !python.editable().empty()) continue;
    return Refused("the environment '{}' would be empty: none of its packages is for this host",
                   python.name())
        .Id("python.empty")
        .Fix("Correct the markers of its requirements, or take it out of the playbook.");
  }
  return OkStatus();
}

StatusOr<v1::Contents> CachedContents(const v1::Artifact& artifact, const Cache& cache) {
  const Status missing =
      Refused("neither the node nor the download cache has {}", Printable(artifact.file_name()))
          .Id("artifact.missing")
          .Fix("Apply the playbook that names it: the controller then fetches it again.");
  // The name has come from a node.
  if (!IsSha256(artifact.sha256())) return missing;
  return cache.Contents(
      artifact, [&] { return Exists(cache.Path(artifact.sha256())) ? OkStatus() : missing; });
}

}  // namespace

void ExcuseBusyGpus(v1::Report& planned) {
  if (planned.plan().token().empty()) return;
  for (v1::Finding& finding : *planned.mutable_findings()) {
    if (finding.id() != "gpu.busy") continue;
    finding.set_severity(v1::Finding::INFO);
    planned.set_state(v1::Report::PENDING);
    finding.set_fix("It is drained first, and is refused if they are in use then.");
  }
}

Status Fleet::Attach(Member& member, Progress::Task& task) const {
  for (const v1::Finding& busy : member.report.findings())
    task.Doing("attaching, since " + busy.summary());
  ASSIGN_OR_RETURN(member.report,
                   member.agent->Attach([&](const auto& doing) { task.Doing(doing); }));
  if (member.report.outcome() != v1::Report::OUTCOME_UNSPECIFIED) {
    progress_.Say(Format("{}: that change has ended: {}", member.host.name,
                         Lower(v1::Report::Outcome_Name(member.report.outcome()))));
  }
  return OkStatus();
}

StatusOr<bool> Fleet::AwaitOtherRollout(Member& member, Progress::Task& task) const {
  if (member.agent->hello().protocol() < kStagingProtocol) return false;
  for (bool waited = false;; waited = true) {
    ASSIGN_OR_RETURN(const v1::Report answer, member.agent->Reserve("in waiting", options_.actor));
    member.agent->Release();
    if (answer.findings().empty() || answer.findings(0).id() != "node.busy") return waited;
    if (!waited) task.Doing("waiting, since " + answer.findings(0).summary());
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
}

Status Fleet::AskForPlan(Member& member, Progress::Task& task) const {
  ASSIGN_OR_RETURN(member.report, member.agent->Plan(member.request));
  while (options_.changing && member.report.plan().busy() &&
         (options_.wait || member.report.plan().unattended())) {
    RETURN_IF_ERROR(Attach(member, task));
    // Repeating a rollback that lost its connection must not go back a second generation.
    if (member.report.rollback() && member.request.has_rollback() &&
        !member.request.rollback().has_to()) {
      member.agent.reset();
      return OkStatus();
    }
    ASSIGN_OR_RETURN(member.report, member.agent->Plan(member.request));
  }
  if (member.report.plan().needs_recovery() && options_.changing) {
    task.Doing("undoing a change that was interrupted");
    ASSIGN_OR_RETURN(member.report, member.agent->Recover(options_.actor));
    if (!HasError(member.report)) {
      ASSIGN_OR_RETURN(member.report, member.agent->Plan(member.request));
    }
  }
  if (!member.host.drain.before.empty()) ExcuseBusyGpus(member.report);
  if (HasError(member.report)) Drop(member, OkStatus());
  if (!options_.changing || !options_.wait || !member.Changes()) return OkStatus();
  ASSIGN_OR_RETURN(const bool waited, AwaitOtherRollout(member, task));
  return waited ? AskForPlan(member, task) : OkStatus();
}

std::set<std::string> Fleet::Needed(
    const google::protobuf::RepeatedPtrField<std::string>& (v1::Plan::*list)() const) const {
  std::set<std::string> hashes;
  for (const Member& member : members_) {
    for (const std::string& sha256 : (member.report.plan().*list)()) hashes.insert(sha256);
  }
  return hashes;
}

void Fleet::Plan(const std::vector<StackSpec>& stacks, Supply& supply, bool replace) {
  supply_ = &supply;
  for (size_t i = 0; i < members_.size(); ++i) {
    Member& member = members_[i];
    if (!member.agent) continue;
    const Status understood = CheckProtocol(stacks[i], member.agent->hello());
    const auto stack =
        understood.ok() ? supply.StackFor(stacks[i], member.agent->hello().platform()) : understood;
    const Status usable = stack.ok() ? CheckNoEnvironmentIsEmpty(*stack) : stack.status();
    if (!usable.ok()) Drop(member, usable);
    if (stack.ok()) *member.request.mutable_stack() = *stack;
    member.request.set_replace(replace);
    member.request.set_origin(stacks[i].origin);
    *member.request.mutable_drift() = stacks[i].drift;
    member.request.mutable_accept()->Assign(stacks[i].accept.begin(), stacks[i].accept.end());
  }
  ForEach([&](Member& member, Progress::Task& task) { return AskForPlan(member, task); });

  CompleteExisting(stacks);

  // A node that has every artifact already costs no download and no second question.
  if (const auto unknown = Needed(&v1::Plan::needs_contents); !unknown.empty()) {
    supply.Describe(unknown);
    ForEach([&](Member& member, Progress::Task& task) {
      if (member.report.plan().needs_contents().empty()) return OkStatus();
      for (const std::string& sha256 : member.report.plan().needs_contents()) {
        const auto contents = supply.ContentsOf(sha256);
        if (!contents.ok()) return AsRefusal(contents.status());
        (*member.request.mutable_contents())[sha256] = *contents;
      }
      return AskForPlan(member, task);
    });
  }
  for (Member& member : members_) {
    if (!member.agent) continue;
    v1::Plan& plan = *member.report.mutable_plan();
    for (const std::string& sha256 : plan.needs_blobs()) {
      plan.set_download_bytes(plan.download_bytes() + supply.DownloadBytes(sha256));
    }
  }
}

void Fleet::CompleteExisting(const std::vector<StackSpec>& stacks) {
  bool any = false;
  for (size_t i = 0; i < members_.size(); ++i) {
    Member& member = members_[i];
    Status completed;
    for (const v1::FoundRelease& found : member.report.plan().needs_release()) {
      completed.Update(supply_->Complete(stacks[i], found, *member.request.mutable_stack()));
      any = true;
    }
    if (!completed.ok()) Drop(member, completed);
  }
  if (!any) return;
  ForEach([&](Member& member, Progress::Task& task) {
    return member.report.plan().needs_release().empty() ? OkStatus() : AskForPlan(member, task);
  });
}

void Fleet::Plan(const std::vector<v1::PlanRequest>& requests, const Cache& cache) {
  for (size_t i = 0; i < members_.size(); ++i) members_[i].request = requests[i];
  ForEach([&](Member& member, Progress::Task& task) {
    RETURN_IF_ERROR(AskForPlan(member, task));
    if (member.report.plan().needs_contents().empty()) return OkStatus();
    for (const v1::Toolkit& toolkit : member.request.stack().toolkits()) {
      for (const v1::Artifact& artifact : toolkit.artifacts()) {
        if (!Contains(member.report.plan().needs_contents(), artifact.sha256())) continue;
        ASSIGN_OR_RETURN((*member.request.mutable_contents())[artifact.sha256()],
                         CachedContents(artifact, cache));
      }
    }
    return AskForPlan(member, task);
  });
}

void Fleet::Plan(const v1::PlanRequest& request) {
  ForEach([&](Member& member, Progress::Task& task) {
    member.request = request;
    return AskForPlan(member, task);
  });
}

}  // namespace gpuform::controller
