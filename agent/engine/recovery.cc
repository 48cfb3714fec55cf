#include "agent/engine/recovery.h"

#include "agent/engine/baseline_records.h"
#include "agent/engine/reporting.h"
#include "agent/engine/spare_records.h"
#include "agent/engine/undo.h"
#include "agent/host/boot_recovery.h"
#include "agent/host/log.h"
#include "agent/host/node_lock.h"
#include "common/file.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Whether it cannot be undone during a boot.
bool MustWait(const stored::Journal& journal) {
  // Neither the old thing nor the new is there, so its disk is not mounted yet.
  return journal.runs_packages() || Any(journal.steps(), [](const stored::Step& step) {
           const bool replaces =
               step.after().has_link() && (step.before().has_link() || step.before().has_kept_at());
           return replaces && !Exists(step.path()) && !Exists(step.before().kept_at());
         });
}

Strings HalfWritten(const Layout& layout) {
  Strings paths;
  for (const std::string& folder : {layout.state, layout.Blobs(), layout.Baselines()})
    std::ranges::move(AbandonedFiles(folder), std::back_inserter(paths));
  return paths;
}

bool IsTidy(const Layout& layout, const Records& records) {
  return !HasBootRecovery(layout) && HalfWritten(layout).empty() &&
         (records.node.changes() == 0 || Exists(layout.SpareDatabase()));
}

}  // namespace

void Tidy(const Layout& layout) {
  for (const std::string& path : HalfWritten(layout)) RemoveTree(path).IgnoreError();
  // Until this sync, a power cut could bring back the journal, which would need the unit.
  if (!SyncFolder(layout.state).ok()) return;
  DeleteUnusedBaselines(layout);
  DisarmBootRecovery(layout);
}

v1::Report RecoverNode(const Layout& layout, const std::string& actor, bool at_boot) {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    v1::Report report;
    report.set_state(v1::Report::PENDING);
    report.set_outcome(v1::Report::UNCHANGED);
    ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
    if (records.journal ? at_boot && MustWait(*records.journal) : IsTidy(layout, records))
      return report;
    if (at_boot && !IsFolder(layout.state)) {
      DisarmBootRecovery(layout);
      return report;
    }
    const auto lock = NodeLock::Acquire(
        layout.LockFile(),
        actor + (records.journal ? ", undoing an interrupted change" : ", tidying up"));
    // A change that is running tidies up after itself.
    if (!lock.ok() && !records.journal) return report;
    RETURN_IF_ERROR(lock.status());
    ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
    if (records.journal) {
      LogWarning(MessageOf(Interrupted(*records.journal)) + "; undoing it");
      ASSIGN_OR_RETURN(Store store, Store::Open(layout.Database()));
      const Status undone = Undo(store, layout, *records.journal);
      report.set_outcome(undone.ok() ? v1::Report::ROLLED_BACK : v1::Report::ROLLBACK_FAILED);
      if (!undone.ok()) {
        AddFailure(report, undone, "change.undo");
        return report;
      }
    }
    Tidy(layout);
    KeepSpareRecords(layout);
    return report;
  });
}

}  // namespace gpuform::agent
