#include "agent/engine/restoration.h"

#include "agent/engine/last_change.h"
#include "agent/engine/locked_change.h"
#include "agent/engine/permission.h"
#include "agent/engine/reporting.h"
#include "agent/engine/spare_records.h"
#include "agent/host/reservation.h"
#include "agent/host/systemd.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/services.h"

namespace gpuform {
namespace {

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
    ASSIGN_OR_RETURN(const NodeLock lock, EnterNode(layout, caller, "repairing drift", records));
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
    ASSIGN_OR_RETURN(Proposal proposal, Sketch(layout, FindGpus(layout), records, wanted));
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
    // Only now, so that a restart which it will not make does not count.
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

}  // namespace gpuform
