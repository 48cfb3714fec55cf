// Carrying plans out, or giving them up.
#include <mutex>

#include "controller/fleet/fleet.h"
#include "controller/progress/parallel.h"

namespace gpuform {

Status Fleet::SendBlobs(Member& member, Progress::Task& task) const {
  const v1::Plan& plan = member.report.plan();
  // Nothing is sent unless everything can be.
  for (const std::string& sha256 : plan.needs_blobs()) {
    if (const auto path = supply_->PathOf(sha256); !path.ok()) return AsRefusal(path.status());
  }
  uint64_t sent = 0;
  for (const std::string& sha256 : plan.needs_blobs()) {
    task.Doing("sending " + supply_->NameOf(sha256));
    RETURN_IF_ERROR(member.agent->PutBlob(sha256, *supply_->PathOf(sha256), [&](size_t bytes) {
      task.Advance(sent += bytes, plan.transfer_bytes());
    }));
  }
  return OkStatus();
}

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

void Fleet::ChangeInTurn(const std::vector<Member*>& members, size_t at_once) {
  std::mutex mutex;
  std::string failed;
  InParallel(members.size(), std::min(at_once, options_.hosts_at_once), [&](size_t i) {
    Member& member = *members[i];
    if (const std::lock_guard lock(mutex); !failed.empty()) {
      return Decline(member,
                     Refused("it was not changed, since the change failed on {}", failed)
                         .Id("change.halted")
                         .Fix("Mend that host or leave it out, and run the command again."));
    }
    Progress::Task task(progress_, member.host.name);
    if (const Status result = Change(member, task); !result.ok()) Drop(member, result);
    const v1::Report::Outcome outcome = member.report.outcome();
    const bool done = outcome == v1::Report::CHANGED || outcome == v1::Report::UNCHANGED;
    const std::lock_guard lock(mutex);
    if (failed.empty() && (!done || HasError(member.report))) failed = member.host.name;
  });
}

void Fleet::Apply(size_t max_unavailable) {
  if (supply_ != nullptr) supply_->Fetch(Needed(&v1::Plan::needs_blobs));
  std::vector<Member*> restarting;
  for (Member& member : members_) {
    if (member.agent && !member.report.plan().restarts().empty()) restarting.push_back(&member);
  }
  // If nothing was asked or sent, the plans are fresh, and one with checks has verified its node.
  const bool fresh = ToChange() == 0 && restarting.empty();
  ForEach([&](Member& member, Progress::Task& task) {
    if (fresh && !member.report.checks().empty()) {
      member.report.clear_plan();
      member.report.set_outcome(v1::Report::UNCHANGED);
      return OkStatus();
    }
    if (supply_ != nullptr) RETURN_IF_ERROR(SendBlobs(member, task));
    return Contains(restarting, &member) ? OkStatus() : Change(member, task);
  });
  std::erase_if(restarting, [](const Member* member) { return !member->agent; });
  ChangeInTurn(restarting, max_unavailable);
}

void Fleet::Decline(Member& member, const Status& reason) const {
  const v1::Report::State state = member.report.state();
  Drop(member, reason);
  member.report.set_state(state);
}

void Fleet::Decline(const Status& reason) {
  for (Member& member : members_) {
    if (member.agent && !member.report.changes().empty()) Decline(member, reason);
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
    Decline(member, Refused("local packages and edits would be lost: {}",
                            JoinSome(Strings(losses.begin(), losses.end()), 20))
                        .Id("python.losses")
                        .Fix("Add what must stay to the playbook, or add --discard-local."));
  }
}

}  // namespace gpuform
