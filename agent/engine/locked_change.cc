#include "agent/engine/locked_change.h"

#include "agent/engine/blob_writer.h"
#include "agent/engine/change.h"
#include "agent/engine/last_change.h"
#include "agent/engine/reporting.h"
#include "agent/engine/spare_records.h"
#include "agent/host/log.h"
#include "common/findings.h"

namespace gpuform::agent {

std::string Doing(const v1::PlanRequest& wanted) {
  if (wanted.has_rollback()) return "rolling back";
  if (wanted.has_collect()) return "freeing disk space";
  const v1::Stack& stack = wanted.stack();
  if (stack.from_repair() || stack.name().empty()) return "repairing";
  return Printable(Format("applying '{}'", stack.name()));
}

StatusOr<NodeLock> EnterNode(const Layout& layout, const Caller& caller, const std::string& doing,
                             Records& records) {
  RETURN_IF_ERROR(MakeStateFolder(layout));
  auto lock = NodeLock::Acquire(layout.LockFile(), Format("{}, {}", caller.actor, doing));
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  if (lock.ok() && records.journal) return Interrupted(*records.journal);
  RETURN_IF_ERROR(CheckRecordsWhole(layout, records));
  return lock;
}

StatusOr<v1::Report> MakeLoggedChange(const Layout& layout, Records& records, Proposal proposal,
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

}  // namespace gpuform::agent
