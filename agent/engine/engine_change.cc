// The engine's calls that write.
#include "agent/engine/blob_writer.h"
#include "agent/engine/change.h"
#include "agent/engine/collector.h"
#include "agent/engine/engine.h"
#include "agent/engine/last_change.h"
#include "agent/engine/reporting.h"
#include "agent/engine/restoration.h"
#include "agent/engine/spare_records.h"
#include "agent/host/boot_recovery.h"
#include "agent/host/log.h"
#include "agent/host/node_lock.h"
#include "agent/host/reservation.h"
#include "agent/host/systemd.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/services.h"
#include "common/folder.h"
#include "common/protocol.h"

namespace gpuform {
namespace {

constexpr std::chrono::milliseconds kReservationPoll{100};

// Whether it cannot be undone during a boot.
bool MustWait(const stored::Journal& journal) {
  // Neither the old thing nor the new is there, so its disk is not mounted yet.
  return journal.runs_packages() || Any(journal.steps(), [](const stored::Step& step) {
           const bool replaces =
               step.after().has_link() && (step.before().has_link() || step.before().has_kept_at());
           return replaces && !Exists(step.path()) && !Exists(step.before().kept_at());
         });
}

Status CheckToken(const v1::ApplyRequest& request, const v1::Report& planned) {
  if (!request.token().empty() && request.token() == planned.plan().token()) return OkStatus();
  return Refused("the node has changed since the plan was made")
      .Id("plan.stale")
      .Fix("Nothing was done. Run the command again to see the new plan.");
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
  const Collection collection = PlanCollection(layout, records, request.request().collect().keep());
  RETURN_IF_ERROR(CheckToken(request, collection.report));
  if (!collection.report.changes().empty()) {
    RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), request.reservation()));
    RETURN_IF_ERROR(DropSpareRecords(layout));
    ASSIGN_OR_RETURN(Store store, Store::Open(layout.Database()));
    RETURN_IF_ERROR(Collect(store, records, collection));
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

std::string Doing(const v1::PlanRequest& wanted) {
  if (wanted.has_rollback()) return "rolling back";
  if (wanted.has_collect()) return "freeing disk space";
  const v1::Stack& stack = wanted.stack();
  if (stack.from_repair() || stack.name().empty()) return "repairing";
  return Printable(Format("applying '{}'", stack.name()));
}

// Takes the node's lock, and loads the records.
StatusOr<NodeLock> Enter(const Layout& layout, const Caller& caller, const std::string& doing,
                         Records& records) {
  RETURN_IF_ERROR(MakeStateFolder(layout));
  auto lock = NodeLock::Acquire(layout.LockFile(), Format("{}, {}", caller.actor, doing));
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  if (lock.ok() && records.journal) return Interrupted(*records.journal);
  RETURN_IF_ERROR(CheckRecordsWhole(layout, records));
  return lock;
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

Status CheckConsent(const Draft& draft, const v1::ApplyRequest& request) {
  if (draft.report.plan().losses().empty() || request.discard_local()) return OkStatus();
  return Refused("packages or edits that were made by hand would be lost: {}",
                 draft.report.plan().losses(0))
      .Id("python.losses")
      .Fix("Put them in the playbook, or add --discard-local.");
}

// Makes the change, and tells the log and whoever asks later. `records` become the new ones.
StatusOr<v1::Report> Change(const Layout& layout, Records& records, Proposal proposal,
                            const v1::ApplyRequest& request, const Caller& caller) {
  ASSIGN_OR_RETURN(Store store, Store::Open(layout.Database()));
  RETURN_IF_ERROR(DropSpareRecords(layout));
  v1::LastChange last;
  last.set_id(request.change_id());
  last.set_actor(caller.actor);
  last.set_doing(Doing(request.request()));
  last.set_started_at(Timestamp());
  last.set_unheard(true);
  NoteChange(layout, records, last);
  LogInfo(Format("{} is {}", caller.actor, last.doing()));

  const ChangeLog log(layout, caller);
  v1::Report report = MakeChange(store, records, std::move(proposal), request, caller.actor,
                                 [&](const std::string& line) { log.Add(line); });
  // A stack that was only taken as found.
  if (report.outcome() == v1::Report::CHANGED && report.changes().empty())
    report.set_outcome(v1::Report::UNCHANGED);
  for (const v1::Change& change : report.changes()) LogInfo(change.summary());
  for (const v1::Finding& finding : report.findings()) {
    LogWarning(finding.summary());
    if (Blocks(finding)) *last.add_findings() = finding;
  }
  LogInfo("outcome: " + Lower(v1::Report::Outcome_Name(report.outcome())));
  last.set_ended_at(Timestamp());
  last.set_outcome(report.outcome());
  last.set_unheard(caller.has_gone());
  NoteChange(layout, records, last);
  records = Store::Read(layout.Database()).value_or(records);
  Identify(records, report);
  log.Finish(report);
  return report;
}

// Takes out of the draft the restarts that a node may not make by itself.
void SpareServices(Draft& draft, bool may_restart) {
  // systemd stops a unit with the one that it requires, whatever its playbook says.
  const bool drags_one = Any(draft.stack.services(), [&](const v1::Service& one) {
    return one.never_restart() && Contains(draft.report.plan().restarts(), one.unit());
  });
  for (stored::Restart& restart : draft.restarts) {
    for (const v1::Service& service : draft.stack.services()) {
      // No one has asked for this start, so other jobs on the GPUs count.
      if (service.unit() == restart.service().unit()) *restart.mutable_service() = service;
    }
  }
  std::erase_if(draft.restarts, [&](const stored::Restart& restart) {
    const std::string unit = restart.service().unit();
    if (may_restart && !drags_one && AskUnitState(unit).value_or(UnitState()).active != "inactive")
      return false;
    auto& units = *draft.report.mutable_plan()->mutable_restarts();
    units.erase(std::ranges::find(units, unit));
    auto& changes = *draft.report.mutable_changes();
    const auto is_its = [&](auto& one) { return Mentions(one.summary(), "start " + unit + ","); };
    changes.erase(std::remove_if(changes.begin(), changes.end(), is_its), changes.end());
    return true;
  });
}

}  // namespace

v1::Report RestoreStack(const Layout& layout, bool may_restart, const Strings& affected,
                        const Caller& caller) {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), ""));
    ASSIGN_OR_RETURN(const NodeLock lock, Enter(layout, caller, "repairing drift", records));
    RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), ""));
    v1::ApplyRequest request;
    v1::PlanRequest& wanted = *request.mutable_request();
    *wanted.mutable_stack() = records.LiveStack();
    *wanted.mutable_accept() = records.node.accept();
    for (const v1::Service& service : wanted.stack().services()) {
      if (may_restart && !service.never_restart() && Contains(affected, service.unit()) &&
          AskUnitState(service.unit()).value_or(UnitState()).active == "failed")
        wanted.add_restart(service.unit());
    }
    ASSIGN_OR_RETURN(Proposal proposal, Propose(layout, FindGpus(layout), records, wanted));
    Draft& draft = proposal.draft;
    const v1::Plan& plan = draft.report.plan();
    if (plan.token().empty() || !plan.needs_blobs().empty())
      return Refused("the node has no intact archive to rebuild it from").Id("artifact.missing");
    if (!draft.installs.empty() || !draft.removals.empty())
      return Refused("OS packages would have to change, and that cannot be undone");
    SpareServices(draft, may_restart);
    proposal.spares_services = true;
    v1::Report report;
    report.set_outcome(v1::Report::UNCHANGED);
    if (draft.report.changes().empty()) return report;
    RETURN_IF_ERROR(CheckBystanders(draft, draft.gpus));
    ASSIGN_OR_RETURN(report, Change(layout, records, std::move(proposal), request, caller));
    KeepSpareRecords(layout);
    // Its caller is no one, and the events tell of it.
    MarkChangeHeard(layout);
    return report;
  });
}

v1::Report Engine::Apply(const v1::ApplyRequest& request, const Caller& caller) const {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    const v1::PlanRequest& wanted = request.request();
    ASSIGN_OR_RETURN(const NodeLock lock, Enter(layout_, caller, Doing(wanted), records));
    const auto earlier = ReadLastChange(layout_, records, true);
    v1::Report report;
    if (wanted.has_collect()) {
      ASSIGN_OR_RETURN(report, FreeSpace(layout_, records, request, caller));
    } else {
      ASSIGN_OR_RETURN(Proposal proposal, Prepare(layout_, records, request));
      if (proposal.draft.report.changes().empty() && !proposal.generation) {
        report = Reverify(layout_, proposal.draft, records, caller);
      } else {
        RETURN_IF_ERROR(CheckConsent(proposal.draft, request));
        RETURN_IF_ERROR(CheckBystanders(proposal.draft, proposal.draft.gpus));
        ASSIGN_OR_RETURN(report, Change(layout_, records, std::move(proposal), request, caller));
      }
    }
    KeepSpareRecords(layout_);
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
    ASSIGN_OR_RETURN(const NodeLock lock,
                     Enter(layout_, caller, "staging for " + Doing(request.request()), records));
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
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    v1::Report report;
    report.set_state(v1::Report::PENDING);
    report.set_outcome(v1::Report::UNCHANGED);
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    if (!records.journal || (at_boot && MustWait(*records.journal))) return report;
    ASSIGN_OR_RETURN(
        const NodeLock lock,
        NodeLock::Acquire(layout_.LockFile(), actor + ", undoing an interrupted change"));
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    if (!records.journal) return report;
    LogWarning(MessageOf(Interrupted(*records.journal)) + "; undoing it");
    ASSIGN_OR_RETURN(Store store, Store::Open(layout_.Database()));
    const Status undone = Undo(store, layout_, *records.journal);
    report.set_outcome(undone.ok() ? v1::Report::ROLLED_BACK : v1::Report::ROLLBACK_FAILED);
    if (!undone.ok()) AddFailure(report, undone, "change.undo");
    if (undone.ok()) DisarmBootRecovery(layout_);
    KeepSpareRecords(layout_);
    return report;
  });
}

}  // namespace gpuform
