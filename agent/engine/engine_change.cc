// The engine's calls that write.
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "agent/engine/blob_writer.h"
#include "agent/engine/change.h"
#include "agent/engine/collector.h"
#include "agent/engine/engine.h"
#include "agent/engine/last_change.h"
#include "agent/engine/locked_change.h"
#include "agent/engine/permission.h"
#include "agent/engine/recovery.h"
#include "agent/engine/reporting.h"
#include "agent/engine/spare_records.h"
#include "agent/host/log.h"
#include "agent/host/node_lock.h"
#include "agent/host/reservation.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/services.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::milliseconds kReservationPoll{100};

Status CheckToken(const v1::ApplyRequest& request, const v1::Report& planned) {
  if (!request.token().empty() && request.token() == planned.plan().token()) return OkStatus();
  return Refused("the node has changed since the plan was made")
      .Id("plan.stale")
      .Fix("Nothing was done. Run the command again to see the new plan.");
}

Status CheckConsent(const v1::ApplyRequest& request, const v1::Report& planned) {
  if (planned.plan().losses().empty() || request.discard_local()) return OkStatus();
  return Refused("what gpuform did not make would be lost: {}", planned.plan().losses(0))
      .Id("python.losses")
      .Fix("Put it in the playbook, or add --discard-local.");
}

v1::Report Reverify(const Layout& layout, const Draft& draft, const Records& records,
                    const Caller& caller) {
  const Verdict verdict = VerifyAll(draft, records.evidence, caller.progress);
  if (records.node.generation() != 0) Remember(layout, draft, verdict);
  v1::Report report = Judge(draft, verdict);
  report.set_outcome(v1::Report::UNCHANGED);
  return report;
}

StatusOr<v1::Report> FreeSpace(const Layout& layout, Records& records,
                               const v1::ApplyRequest& request, const Caller& caller) {
  const Collection collection = PlanCollection(layout, records, request.request().collect());
  RETURN_IF_ERROR(Permit(layout, collection));
  RETURN_IF_ERROR(CheckToken(request, collection.report));
  RETURN_IF_ERROR(CheckConsent(request, collection.report));
  if (!collection.report.changes().empty()) {
    RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), request.reservation()));
    RETURN_IF_ERROR(DropSpareRecords(layout));
    ASSIGN_OR_RETURN(Store store, Store::Open(layout.Database()));
    RETURN_IF_ERROR(Collect(store, layout, records, collection));
    for (const v1::Change& change : collection.report.changes())
      LogInfo(Format("{}: {}", caller.actor, change.summary()));
    ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  }
  ASSIGN_OR_RETURN(const Draft draft, Observe(layout, FindGpus(layout), records, false));
  v1::Report report = Reverify(layout, draft, records, caller);
  report.MergeFrom(collection.report);
  if (!report.changes().empty()) report.set_outcome(v1::Report::CHANGED);
  return report;
}

// Plans again, and refuses unless that is the plan which the caller saw and the node can make.
StatusOr<Proposal> Prepare(const Layout& layout, const Records& records,
                           const v1::ApplyRequest& request) {
  ASSIGN_OR_RETURN(Proposal proposal,
                   Propose(layout, FindGpus(layout), records, request.request()));
  const v1::Report& planned = proposal.draft.report;
  RETURN_IF_ERROR(CheckToken(request, planned));
  if (planned.changes().empty() && !proposal.generation) return proposal;
  RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), request.reservation()));
  if (const auto& missing = planned.plan().needs_blobs(); !missing.empty()) {
    return Refused("the node has no intact copy of the archive {}", missing[0])
        .Id("artifact.missing")
        .Fix("Apply the playbook that names it: the controller then sends it again.");
  }
  return proposal;
}

}  // namespace

v1::Report Engine::Apply(const v1::ApplyRequest& request, const Caller& caller) const {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    const v1::PlanRequest& wanted = request.request();
    ASSIGN_OR_RETURN(const NodeLock lock, EnterNode(layout_, caller, Doing(wanted), records));
    const auto earlier = ReadLastChange(layout_, records, true);
    const absl::Cleanup spare = [&] { KeepSpareRecords(layout_); };
    v1::Report report;
    if (wanted.has_collect()) {
      ASSIGN_OR_RETURN(report, FreeSpace(layout_, records, request, caller));
    } else {
      ASSIGN_OR_RETURN(Proposal proposal, Prepare(layout_, records, request));
      if (proposal.draft.report.changes().empty() && !proposal.generation) {
        report = Reverify(layout_, proposal.draft, records, caller);
      } else {
        RETURN_IF_ERROR(CheckConsent(request, proposal.draft.report));
        RETURN_IF_ERROR(CheckBystanders(proposal.draft, proposal.draft.gpus));
        ASSIGN_OR_RETURN(report,
                         MakeLoggedChange(layout_, records, std::move(proposal), request, caller));
      }
    }
    TellLastChange(earlier, report);
    if (!caller.has_gone()) MarkChangeHeard(layout_);
    if (const auto now = ReadLastChange(layout_, records, true))
      *report.mutable_last_change() = *now;
    return report;
  });
}

v1::Report Engine::Stage(const v1::ApplyRequest& request, const Caller& caller) const {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    v1::Report report;
    report.set_state(v1::Report::PENDING);
    report.set_outcome(v1::Report::UNCHANGED);
    if (request.request().has_collect()) return report;
    ASSIGN_OR_RETURN(
        const NodeLock lock,
        EnterNode(layout_, caller, "staging for " + Doing(request.request()), records));
    ASSIGN_OR_RETURN(Proposal proposal, Prepare(layout_, records, request));
    // What follows packages can only be planned once they are in, and they cannot be taken back.
    if (proposal.draft.report.changes().empty() || !proposal.draft.installs.empty()) return report;
    ASSIGN_OR_RETURN(Store store, Store::Open(layout_.Database()));
    const ChangeLog log(layout_, caller);
    report = StageAhead(store, records, std::move(proposal), caller.actor,
                        [&](const std::string& line) { log.Add(line); });
    return report;
  });
}

void Engine::Reserve(const std::string& id, const Caller& caller,
                     const std::function<void(const v1::Report&)>& answer) const {
  const Status made = MakeStateFolder(layout_);
  const auto held =
      made.ok() ? Reservation::Take(layout_.ReservationFile(), id, caller.actor) : made;
  answer(Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    records = Store::Read(layout_.Database()).value_or(Records());
    RETURN_IF_ERROR(held.status());
    return v1::Report();
  }));
  while (held.ok() && !caller.has_gone()) std::this_thread::sleep_for(kReservationPoll);
}

v1::Report Engine::MendRecords(const std::string& actor) const {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    v1::Report report;
    report.set_state(v1::Report::PENDING);
    report.set_outcome(v1::Report::UNCHANGED);
    if (const std::string plan = PlanRecordsRepair(layout_); !plan.empty()) {
      ASSIGN_OR_RETURN(const NodeLock lock,
                       NodeLock::Acquire(layout_.LockFile(), actor + ", mending the records"));
      LogWarning(Format("{}: {}", actor, plan));
      RETURN_IF_ERROR(RestoreRecords(layout_));
      report.set_outcome(v1::Report::CHANGED);
    }
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    return report;
  });
}

v1::Report Engine::Recover(const std::string& actor, bool at_boot) const {
  return RecoverNode(layout_, actor, at_boot);
}

}  // namespace gpuform::agent
