// What becomes of the plans: preparing them for a rollout, applying them, or giving them up.
#include "controller/fleet/fleet.h"

namespace gpuform::controller {

Status Fleet::ApplyPlan(Member& member, Progress::Task& task) const {
  const v1::Plan plan = member.report.plan();
  v1::ApplyRequest request;
  *request.mutable_request() = member.request();
  request.set_token(plan.token());
  request.set_actor(options_.actor);
  request.set_package_wait_seconds(options_.package_wait_seconds);
  request.set_discard_local(!plan.losses().empty());
  ASSIGN_OR_RETURN(member.report, member.client().Apply(request, ShowOn(task)));
  // The node's copy of the plan was made after the upload, so it counts no bytes to send.
  if (!member.report.changes().empty()) *member.report.mutable_plan() = plan;
  return OkStatus();
}

void Fleet::VerifyUnchanged() {
  // With no change anywhere, no time has passed in asking the user. Then a plan that came with
  // checks has just verified its node. Otherwise an Apply that changes nothing verifies it.
  const bool fresh = CountChanging() == 0;
  if (CountActive() == CountChanging()) return;
  ForEach([&](Member& member, Progress::Task& task) {
    if (member.Changes()) return OkStatus();
    if (!fresh || member.report.checks().empty()) return ApplyPlan(member, task);
    member.report.clear_plan();
    member.report.set_outcome(v1::Report::UNCHANGED);
    return OkStatus();
  });
}

void Fleet::PrepareRollout(const v1::ReserveRequest& reservation) {
  if (CountChanging() == 0) return;
  if (artifacts_ != nullptr) artifacts_->Fetch(HashesIn(&v1::Plan::needs_blobs));
  ForEach([&](Member& member, Progress::Task&) {
    if (!member.Changes()) return OkStatus();
    for (const std::string& sha256 : member.report.plan().needs_blobs()) {
      const Status fetched =
          artifacts_ == nullptr ? OkStatus() : artifacts_->PathOf(sha256).status();
      if (!fetched.ok()) return DownloadRefusal(fetched);
    }
    ASSIGN_OR_RETURN(const v1::Report answer, member.session.Reserve(reservation));
    if (!HasBlockingFinding(answer)) {
      for (const v1::Finding& warning : answer.findings())
        progress_.PrintLine(
            Printable(Format("warning: {}: {}", member.host.name, warning.summary())));
      return OkStatus();
    }
    member.report.mutable_findings()->MergeFrom(answer.findings());
    Decline(member, OkStatus());
    return OkStatus();
  });
}

void Fleet::ApplyAtOnce() {
  ForEach([&](Member& member, Progress::Task& task) { return ApplyPlan(member, task); });
}

void Fleet::Decline(Member& member, const Status& reason) const {
  const v1::Report::State state = member.report.state();
  // Nothing restarts after all, so the warning of a restart with no drain goes.
  auto& findings = *member.report.mutable_findings();
  findings.erase(
      std::remove_if(findings.begin(), findings.end(),
                     [](const v1::Finding& one) { return one.id() == FindingId::kDrainNone; }),
      findings.end());
  Drop(member, reason);
  member.report.set_state(state);
}

Status DeclinedByUser() {
  return Refused("the change was declined").Id(FindingId::kChangeDeclined);
}

void Fleet::DeclineChanges(const Status& reason) {
  for (Member& member : members_) {
    if (member.Changes()) Decline(member, reason);
  }
}

Strings Fleet::HostsWithLosses() const {
  Strings names;
  for (const Member& member : members_) {
    if (member.active() && !member.report.plan().losses().empty())
      names.push_back(member.host.name);
  }
  return names;
}

void Fleet::DeclineLosses() {
  for (Member& member : members_) {
    const auto& losses = member.report.plan().losses();
    if (!member.active() || losses.empty()) continue;
    Decline(member, Refused("what gpuform did not make would be lost: {}",
                            JoinSome(Strings(losses.begin(), losses.end()), 20))
                        .Id(FindingId::kPythonLosses)
                        .Fix("Add what must stay to the playbook, or add --discard-local."));
  }
}

}  // namespace gpuform::controller
