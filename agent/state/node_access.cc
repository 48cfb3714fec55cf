#include "agent/state/node_access.h"

#include <unistd.h>

#include "agent/host/node_lock.h"
#include "agent/state/blob_writer.h"
#include "agent/state/journal.h"
#include "agent/state/spare_records.h"
#include "common/findings.h"

namespace gpuform::agent {

void SetGenerationAndPlaybook(const Records& records, v1::Report& report) {
  report.set_generation(records.node.generation());
  report.set_playbook(records.LiveStack().name());
}

Error UnfinishedChangeError(const Layout& layout, const stored::Journal& journal) {
  if (AwaitsBoot(layout, journal)) {
    return Refused("the node is rebooting, for a change by {}", journal.actor())
        .Id(FindingId::kNodeBusy)
        .Fix("Wait: the node finishes or undoes that change by itself.");
  }
  return Refused("a change by {}, begun at {}, was interrupted", journal.actor(),
                 journal.started_at())
      .Id(FindingId::kChangeInterrupted)
      .Fix("Run apply or rollback: either undoes it first.");
}

v1::Report ReportOrFailure(v1::Report::Outcome on_error,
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
    AddFailure(report, error, FindingId::kNodeError);
    report.set_outcome(on_error);
    if (IdOf(error) == FindingId::kNodeBusy || IdOf(error) == FindingId::kChangeInterrupted) {
      report.set_state(v1::Report::PENDING);
      report.mutable_plan()->set_busy(IdOf(error) == FindingId::kNodeBusy);
      report.mutable_plan()->set_rebooting(report.plan().busy() && records.journal &&
                                           records.journal->has_continuation());
      report.mutable_plan()->set_needs_recovery(IdOf(error) == FindingId::kChangeInterrupted);
    }
  }
  SetGenerationAndPlaybook(records, report);
  if (report.state() == v1::Report::VERIFIED && report.generation() == 0) {
    report.set_state(v1::Report::UNMANAGED);
  }
  return report;
}

Status ReadRecordsWhenIdle(const Layout& layout, Records& records) {
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  RETURN_IF_ERROR(NodeLock::CheckFree(layout.LockFile()));
  if (!records.journal) return CheckRecordsNotLost(layout, records);
  // The journal's change may have ended between the read and the test of the lock.
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  if (!records.journal) return OkStatus();
  RETURN_IF_ERROR(NodeLock::CheckFree(layout.LockFile()));
  return UnfinishedChangeError(layout, *records.journal);
}

StatusOr<NodeLock> LockNode(const Layout& layout, const std::string& holder, Records& records) {
  RETURN_IF_ERROR(MakeStateFolder(layout));
  auto lock = NodeLock::Acquire(layout.LockFile(), holder);
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  if (lock.ok() && records.journal) return UnfinishedChangeError(layout, *records.journal);
  RETURN_IF_ERROR(CheckRecordsNotLost(layout, records));
  return lock;
}

v1::Report UnchangedReport() {
  v1::Report report;
  report.set_state(v1::Report::PENDING);
  report.set_outcome(v1::Report::UNCHANGED);
  return report;
}

}  // namespace gpuform::agent
