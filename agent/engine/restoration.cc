#include "agent/engine/restoration.h"

#include "agent/engine/last_change.h"
#include "agent/engine/locked_change.h"
#include "agent/engine/permission.h"
#include "agent/engine/reporting.h"
#include "agent/engine/spare_records.h"
#include "agent/host/reservation.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/services.h"

namespace gpuform::agent {

v1::Report RestoreStack(const Layout& layout, bool may_restart, const Strings& affected,
                        const Caller& caller) {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), ""));
    ASSIGN_OR_RETURN(const NodeLock lock, EnterNode(layout, caller, "repairing drift", records));
    RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), ""));
    v1::ApplyRequest request;
    v1::PlanRequest& wanted = *request.mutable_request();
    *wanted.mutable_stack() = records.LiveStack();
    *wanted.mutable_accept() = records.node.accept();
    for (const v1::Service& service : wanted.stack().services()) {
      if (Contains(affected, service.unit())) wanted.add_restart(service.unit());
    }
    ASSIGN_OR_RETURN(Proposal proposal,
                     Sketch(layout, FindGpus(layout), records, wanted,
                            may_restart ? Draft::Restarts::kOnlyIfDown : Draft::Restarts::kNone));
    Draft& draft = proposal.draft;
    const v1::Plan& plan = draft.report.plan();
    if (plan.token().empty() || !plan.needs_blobs().empty())
      return Refused("the node has no intact archive to rebuild it from").Id("artifact.missing");
    if (!draft.installs.empty() || !draft.removals.empty())
      return Refused("OS packages would have to change, and that cannot be undone");
    proposal.spares_services = true;
    v1::Report report;
    report.set_outcome(v1::Report::UNCHANGED);
    if (draft.report.changes().empty()) return report;
    RETURN_IF_ERROR(Permit(proposal));
    RETURN_IF_ERROR(CheckBystanders(draft, draft.gpus));
    ASSIGN_OR_RETURN(report,
                     MakeLoggedChange(layout, records, std::move(proposal), request, caller));
    KeepSpareRecords(layout);
    // Its caller is no one, and the events tell of it.
    MarkChangeHeard(layout);
    return report;
  });
}

}  // namespace gpuform::agent
