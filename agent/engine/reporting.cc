#include "agent/engine/reporting.h"

#include <unistd.h>

#include "agent/diagnose/failed_checks.h"
#include "agent/engine/baseline_records.h"
#include "agent/engine/spare_records.h"
#include "agent/engine/transaction.h"
#include "agent/host/log.h"
#include "agent/host/node_lock.h"
#include "common/findings.h"

namespace gpuform::agent {

void Identify(const Records& records, v1::Report& report) {
  report.set_generation(records.node.generation());
  report.set_playbook(records.LiveStack().name());
}

Error Interrupted(const stored::Journal& journal) {
  return Refused("a change by {}, begun at {}, was interrupted", journal.actor(),
                 journal.started_at())
      .Id("change.interrupted")
      .Fix("Run apply or rollback: either undoes it first.");
}

v1::Report Reporting(v1::Report::Outcome on_error,
                     const std::function<StatusOr<v1::Report>(Records&)>& body) {
  Records records;
  StatusOr<v1::Report> result = body(records);
  v1::Report report;
  if (result.ok()) {
    report = *std::move(result);
  } else {
    Status error = result.status();
    if (absl::IsPermissionDenied(error) && geteuid() != 0) {
      error = Error(error).Fix("Run this as root.");
    }
    AddFailure(report, error, "node.error");
    report.set_outcome(on_error);
    if (IdOf(error) == "node.busy" || IdOf(error) == "change.interrupted") {
      report.set_state(v1::Report::PENDING);
      report.mutable_plan()->set_busy(IdOf(error) == "node.busy");
      report.mutable_plan()->set_needs_recovery(IdOf(error) == "change.interrupted");
    }
  }
  Identify(records, report);
  if (report.state() == v1::Report::VERIFIED && report.generation() == 0) {
    report.set_state(v1::Report::UNMANAGED);
  }
  return report;
}

Status ReadAtRest(const Layout& layout, Records& records) {
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  RETURN_IF_ERROR(NodeLock::CheckFree(layout.LockFile()));
  if (!records.journal) return CheckRecordsWhole(layout, records);
  // That change may have ended just before the lock was tested.
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  if (!records.journal) return OkStatus();
  RETURN_IF_ERROR(NodeLock::CheckFree(layout.LockFile()));
  return Interrupted(*records.journal);
}

v1::Report Judge(const Draft& draft, const Verdict& verdict) {
  v1::Report report;
  *report.mutable_toolkits() = draft.report.toolkits();
  *report.mutable_bridges() = draft.report.bridges();
  *report.mutable_findings() = draft.report.findings();
  report.mutable_checks()->Assign(verdict.checks.begin(), verdict.checks.end());
  Diagnose(draft.next_node.accept(), report);
  return report;
}

void Remember(const Layout& layout, const Draft& draft, const Verdict& verdict) {
  auto store = Store::Open(layout.Database());
  const Status saved = store.ok() ? SaveKnowledge(*store, draft, verdict) : store.status();
  if (!saved.ok()) LogWarning("cannot save evidence: " + MessageOf(saved));
  if (const Status recorded = SaveBaselines(draft, verdict); !recorded.ok())
    LogWarning("cannot save a baseline: " + MessageOf(recorded));
}

}  // namespace gpuform::agent
