#include "agent/repairing/restore_active_stack.h"

#include "agent/applying/apply.h"
#include "agent/host/reservation.h"
#include "agent/inspect/gpus.h"
#include "agent/planning/permission.h"
#include "agent/planning/planner.h"
#include "agent/planning/request_intent.h"
#include "agent/resources/other_gpu_users.h"
#include "agent/state/last_change.h"
#include "agent/state/node_access.h"
#include "agent/state/spare_records.h"

namespace gpuform::agent {

v1::Report RestoreActiveStack(const Layout& layout, bool may_restart, const Strings& affected,
                              const Caller& caller) {
  return ReportOrFailure(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    // A node that a rollout has reserved is left alone. That is tested before the lock is taken, so
    // as not to get in the rollout's way, and again under the lock.
    RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), ""));
    ASSIGN_OR_RETURN(const NodeLock lock,
                     LockNode(layout, caller.actor + ", repairing drift", records));
    RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), ""));
    v1::ApplyRequest request;
    v1::PlanRequest& wanted = *request.mutable_request();
    wanted = RepairRequest(records.LiveStack(), records);
    for (const v1::Service& service : wanted.stack().services()) {
      if (Contains(affected, service.unit())) wanted.add_restart(service.unit());
    }
    ASSIGN_OR_RETURN(Intent intent, IntentOf(wanted, records));
    intent.may_restart = may_restart ? RestartLimit::kOnlyIfDown : RestartLimit::kNone;
    ASSIGN_OR_RETURN(NodePlan plan,
                     BuildPlan(layout, FindGpus(layout), records, std::move(intent)));
    if (plan.needs.HasQuestions() || !plan.needs.blobs.empty())
      return Refused("the node has no intact archive to rebuild it from")
          .Id(FindingId::kArtifactMissing);
    if (!plan.state.packages.installs.empty() || !plan.state.packages.removals.empty())
      return Refused("OS packages would have to change, and that cannot be undone");

    v1::Report report;
    report.set_outcome(v1::Report::UNCHANGED);
    if (plan.summary.changes.empty()) return report;
    RETURN_IF_ERROR(EnforcePolicy(plan));
    RETURN_IF_ERROR(CheckOtherGpuUsers(plan));
    ASSIGN_OR_RETURN(report, ApplyPlan(records, std::move(plan), request, caller));
    KeepSpareRecords(layout);
    // No controller waits for this report. The drift events tell of the change instead.
    MarkOutcomeReceived(layout);
    return report;
  });
}

}  // namespace gpuform::agent
