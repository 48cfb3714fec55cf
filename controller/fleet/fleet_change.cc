// Carrying plans out, or giving them up.
#include "controller/fleet/fleet.h"

namespace gpuform::controller {

Status Fleet::Change(Member& member, Progress::Task& task) const {
  const v1::Plan plan = member.report.plan();
  v1::ApplyRequest request;
  *request.mutable_request() = member.request;
  request.set_token(plan.token());
  request.set_actor(options_.actor);
  request.set_package_wait_seconds(options_.package_wait_seconds);
  request.set_discard_local(!plan.losses().empty());
  ASSIGN_OR_RETURN(member.report,
                   member.agent->Apply(request, [&](const auto& doing) { task.Doing(doing); }));
  // The node's own copy no longer counts what was sent.
  if (!member.report.changes().empty()) *member.report.mutable_plan() = plan;
  return OkStatus();
}

void Fleet::VerifyUnchanged() {
  // If nothing was asked or sent, the plans are fresh, and one with checks has verified its node.
  const bool fresh = ToChange() == 0;
  if (Planned() == ToChange()) return;
  ForEach([&](Member& member, Progress::Task& task) {
    if (member.Changes()) return OkStatus();
    if (!fresh || member.report.checks().empty()) return Change(member, task);
    member.report.clear_plan();
    member.report.set_outcome(v1::Report::UNCHANGED);
    return OkStatus();
  });
}

void Fleet::Prepare(const std::string& reservation) {
  if (ToChange() == 0) return;
  if (supply_ != nullptr) supply_->Fetch(Needed(&v1::Plan::needs_blobs));
  ForEach([&](Member& member, Progress::Task&) {
    if (!member.Changes()) return OkStatus();
    for (const std::string& sha256 : member.report.plan().needs_blobs()) {
      const Status fetched = supply_ == nullptr ? OkStatus() : supply_->PathOf(sha256).status();
      if (!fetched.ok()) return AsRefusal(fetched);
    }
    if (member.agent->hello().protocol() < kStagingProtocol) return OkStatus();
    ASSIGN_OR_RETURN(const v1::Report answer, member.agent->Reserve(reservation, options_.actor));
    if (!HasError(answer)) return OkStatus();
    member.report.mutable_findings()->MergeFrom(answer.findings());
    Decline(member, OkStatus());
    return OkStatus();
  });
}

void Fleet::Apply() {
  ForEach([&](Member& member, Progress::Task& task) { return Change(member, task); });
}

void Fleet::Decline(Member& member, const Status& reason) const {
  const v1::Report::State state = member.report.state();
  // Nothing restarts after all.
  auto& findings = *member.report.mutable_findings();
  findings.erase(std::remove_if(findings.begin(), findings.end(),
                                [](const v1::Finding& one) { return one.id() == "drain.none"; }),
                 findings.end());
  Drop(member, reason);
  member.report.set_state(state);
}

void Fleet::Decline(const Status& reason) {
  for (Member& member : members_) {
    if (member.Changes()) Decline(member, reason);
  }
}

Strings Fleet::Losing() const {
  Strings names;
  for (const Member& member : members_) {
    if (member.agent && !member.report.plan().losses().empty()) names.push_back(member.host.name);
  }
  return names;
}

void Fleet::DeclineLosses() {
  for (Member& member : members_) {
    const auto& losses = member.report.plan().losses();
    if (!member.agent || losses.empty()) continue;
    Decline(member, Refused("what gpuform did not make would be lost: {}",
                            JoinSome(Strings(losses.begin(), losses.end()), 20))
                        .Id("python.losses")
                        .Fix("Add what must stay to the playbook, or add --discard-local."));
  }
}

}  // namespace gpuform::controller
