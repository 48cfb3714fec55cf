#include "agent/repairing/repair_proposal.h"

#include "agent/diagnose/finding_set.h"
#include "agent/host/systemd.h"
#include "agent/repairing/repair_plan.h"
#include "agent/verifying/gate.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

UnitState StateOf(const std::string& unit) { return AskUnitState(unit).value_or(UnitState()); }

void AddStatus(const v1::Report& status, v1::Report& report) {
  FindingSet notes;
  v1::Report own = status;
  own.clear_findings();
  for (const v1::Finding& finding : status.findings()) {
    const bool known =
        finding.id() == FindingId::kServiceDown && Any(report.findings(), [&](auto& one) {
          return FaultKey(one) == FaultKey(finding) && Blocks(one);
        });
    if (!known && finding.id() != FindingId::kChangeUnheard) *own.add_findings() = finding;
  }
  notes.Merge(own);
  notes.Merge(report);
  *report.mutable_checks() = notes.report().checks();
  *report.mutable_findings() = notes.report().findings();
  // A service that does not listen may only be starting, but it is not verified.
  const bool unsure =
      status.state() == v1::Report::PENDING || Any(report.findings(), [](auto& one) {
        return one.id() == FindingId::kServiceDown && one.waived().empty();
      });
  if (status.state() == v1::Report::DRIFTED || status.state() == v1::Report::FAILED) {
    report.set_state(status.state());
  } else if (unsure && report.state() == v1::Report::VERIFIED) {
    report.set_state(v1::Report::PENDING);
  }
}

bool IsLeft(const v1::Finding& finding, const RepairPlan& repair, const v1::Report& report) {
  if (finding.id() == FindingId::kServiceDown)
    return !Contains(report.restart(), finding.subject());
  return Any(repair.left, [&](auto& one) {
    return FaultKey(one) == FaultKey(finding) && one.severity() <= finding.severity();
  });
}

void ChooseRestarts(const v1::Stack& live, bool asked, RepairPlan& repair, v1::Report& report) {
  for (v1::Service& service : *repair.stack.mutable_services()) {
    if (repair.is_playbooks) break;
    const UnitState state = StateOf(service.unit());
    service.set_never_restart(state.active == "inactive" || state.oneshot ||
                              !repair.WouldStart(service.unit()));
  }
  for (const v1::Finding& down : report.findings()) {
    const std::string& unit = down.subject();
    if (down.id() != FindingId::kServiceDown || !down.waived().empty() ||
        Contains(report.restart(), unit))
      continue;
    const bool forbidden = repair.is_playbooks && Any(live.services(), [&](auto& one) {
                             return one.unit() == unit && one.never_restart();
                           });
    const bool named = Any(live.services(), [&](auto& one) { return one.unit() == unit; });
    const bool mended = repair.changes && !forbidden && Any(report.findings(), [&](auto& one) {
                          return one.id() != FindingId::kServiceDown && Blocks(one) &&
                                 !IsLeft(one, repair, report) &&
                                 (Hits(one, unit) || (named && IsDrift(one)));
                        });
    std::string& reason = repair.reasons[FaultKey(down)];
    if (!unit.ends_with(".service")) {
      reason = "no unit starts that process";
    } else if (StateOf(unit).oneshot) {
      reason = "it is a job, and a repair does not run one again";
    } else if (!repair.WouldStart(unit)) {
      reason = "it would not start before its other errors are mended";
    } else if (!mended && !asked) {
      reason = forbidden
                   ? "its playbook has `restart: never`. Add --restart to restart it all the same"
                   : "its files are in order. Add --restart to restart it";
    } else {
      report.add_restart(unit);
    }
  }
}

// Why a person must see to it.
std::string WhyLeft(const v1::Finding& finding, const RepairPlan& repair) {
  const std::string key = FaultKey(finding);
  if (repair.reasons.contains(key)) return repair.reasons.at(key);
  if (repair.is_playbooks && finding.has_remedy()) {
    return Format("the playbook '{}' decides this node's stack, so the fix belongs there",
                  repair.stack.name());
  }
  if (repair.taken.contains(key)) return "what the host has mends only a part of it";
  return std::string(InfoOf(finding).why_left);
}

void Annotate(const RepairPlan& repair, v1::Report& report) {
  const bool restores = repair.is_playbooks && repair.changes;
  for (const v1::Finding& next : repair.left) {
    if (Blocks(next) &&
        !Any(report.findings(), [&](auto& one) { return FaultKey(one) == FaultKey(next); }))
      AddDetail(*report.add_findings() = next, "when", "once the rest is mended");
  }
  for (v1::Finding& finding : *report.mutable_findings()) {
    if (!Blocks(finding) && !finding.has_remedy() && finding.id() != FindingId::kServiceDown)
      continue;
    if (!finding.waived().empty()) continue;
    if (!IsLeft(finding, repair, report)) {
      const bool sure = !restores || IsDrift(finding);
      AddDetail(finding, "repair",
                sure ? "mends this" : "should mend this, by restoring the stack");
      finding.clear_fix();
      continue;
    }
    AddDetail(finding, "repair", "leaves this to you: " + WhyLeft(finding, repair));
  }
}

}  // namespace

StatusOr<v1::Report> ProposeRepair(const Layout& layout, const probe::Gpus& gpus,
                                   const Records& records, const v1::Report& status, bool restart) {
  const v1::Stack& live = records.LiveStack();
  DoctorOptions options;
  AddRecordsToDoctorOptions(records.node, live, records.trees, options);
  ASSIGN_OR_RETURN(v1::Report report, Consult(options));
  AddStatus(status, report);
  RepairPlan repair = PlanRepair(layout, gpus, records, report);
  ChooseRestarts(live, restart, repair, report);
  Annotate(repair, report);
  if (!repair.changes && report.restart().empty()) return report;
  *report.mutable_stack() = repair.changes ? repair.stack : live;
  *report.mutable_accept() = records.node.accept();
  return report;
}

}  // namespace gpuform::agent
