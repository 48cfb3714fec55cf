#include "agent/repairing/repair_proposal.h"

#include "agent/diagnose/finding_set.h"
#include "agent/repairing/repair_plan.h"
#include "common/findings.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

bool IsUnwaivedServiceDown(const v1::Finding& finding) {
  return finding.id() == FindingId::kServiceDown && finding.waived().empty();
}

// Puts the checks and findings of `status` before the doctor's in `report`, and gives it the worse
// of the two states.
void MergeStatus(const v1::Report& status, v1::Report& report) {
  v1::Report from_status = status;
  from_status.clear_findings();
  for (const v1::Finding& finding : status.findings()) {
    const auto is_same_error = [&](const v1::Finding& one) {
      return FaultKey(one) == FaultKey(finding) && Blocks(one);
    };
    const bool is_duplicate =
        finding.id() == FindingId::kServiceDown && Any(report.findings(), is_same_error);
    if (!is_duplicate && finding.id() != FindingId::kChangeUnheard)
      *from_status.add_findings() = finding;
  }
  FindingSet merged;
  merged.Merge(from_status);
  merged.Merge(report);
  *report.mutable_checks() = merged.report().checks();
  *report.mutable_findings() = merged.report().findings();

  // A service that does not listen may only be starting, but it is not verified.
  const bool is_unverified =
      status.state() == v1::Report::PENDING || Any(report.findings(), IsUnwaivedServiceDown);
  if (status.state() == v1::Report::DRIFTED || status.state() == v1::Report::FAILED) {
    report.set_state(status.state());
  } else if (is_unverified && report.state() == v1::Report::VERIFIED) {
    report.set_state(v1::Report::PENDING);
  }
}

// Whether the finding will still be there after the repair and the restarts in `report`.
bool WillRemain(const v1::Finding& finding, const RepairPlan& repair, const v1::Report& report) {
  if (finding.id() == FindingId::kServiceDown)
    return !Contains(report.restart(), finding.subject());
  return Any(repair.remaining, [&](const v1::Finding& one) {
    // A lower severity is worse, so an error that becomes a warning does not remain.
    return FaultKey(one) == FaultKey(finding) && one.severity() <= finding.severity();
  });
}

// Lets the change restart the services in a stack of remedies, except those that someone has
// stopped, oneshot jobs, and those that could not start again.
void AllowSafeRestarts(const RepairNode& node, RepairPlan& repair) {
  for (v1::Service& service : *repair.stack.mutable_services()) {
    const UnitState state = node.StateOfUnit(service.unit());
    service.set_never_restart(state.active == "inactive" || state.oneshot ||
                              !repair.CouldStart(service.unit()));
  }
}

// Whether the repair fixes an error that may be why `unit` is down. For a unit of the active stack,
// any drift may be.
bool FixesLikelyCause(const std::string& unit, bool is_in_stack, const RepairPlan& repair,
                      const v1::Report& report) {
  return repair.has_changes && Any(report.findings(), [&](const v1::Finding& finding) {
           if (finding.id() == FindingId::kServiceDown || !Blocks(finding)) return false;
           const bool is_related = AffectsUnit(finding, unit) || (is_in_stack && IsDrift(finding));
           return is_related && !WillRemain(finding, repair, report);
         });
}

// Succeeds if the repair should restart `unit`, which is down. Otherwise the error says why not.
Status CheckShouldRestart(const RepairNode& node, const std::string& unit, const v1::Stack& live,
                          bool restart_anyway, const RepairPlan& repair, const v1::Report& report) {
  if (!unit.ends_with(".service")) return Refused("no unit starts that process");
  if (node.StateOfUnit(unit).oneshot)
    return Refused("it is a oneshot job, and a repair does not run a job again");
  if (!repair.CouldStart(unit))
    return Refused("it would not start before its other errors are fixed");
  if (restart_anyway) return OkStatus();

  const v1::Service* entry = FindService(live, unit);
  const bool is_in_stack = entry != nullptr;
  if (repair.restores_playbook && is_in_stack && entry->never_restart())
    return Refused("its playbook has `restart: never`. Add --restart to restart it all the same");
  if (!FixesLikelyCause(unit, is_in_stack, repair, report))
    return Refused("its files are in order. Add --restart to restart it");
  return OkStatus();
}

// Adds each service that is down to Report.restart, or records why it is left down.
void ChooseRestarts(const RepairNode& node, const v1::Stack& live, bool restart_anyway,
                    RepairPlan& repair, v1::Report& report) {
  for (const v1::Finding& finding : report.findings()) {
    const std::string& unit = finding.subject();
    if (!IsUnwaivedServiceDown(finding) || Contains(report.restart(), unit)) continue;
    const Status allowed = CheckShouldRestart(node, unit, live, restart_anyway, repair, report);
    if (allowed.ok()) {
      report.add_restart(unit);
    } else {
      repair.why_left[FaultKey(finding)] = MessageOf(allowed);
    }
  }
}

// Why the repair leaves the finding to a person.
std::string WhyLeft(const v1::Finding& finding, const RepairPlan& repair) {
  const std::string key = FaultKey(finding);
  if (repair.why_left.contains(key)) return repair.why_left.at(key);
  if (repair.restores_playbook && finding.has_remedy()) {
    return Format("the playbook '{}' decides this node's stack, so the fix belongs there",
                  repair.stack.name());
  }
  if (repair.remedied.contains(key)) return "what is on the host fixes only a part of it";
  return std::string(InfoOf(finding).why_left);
}

// Adds the errors that only show once the repair has fixed others.
void AddUncoveredErrors(const RepairPlan& repair, v1::Report& report) {
  for (const v1::Finding& error : repair.remaining) {
    const auto is_same = [&](const v1::Finding& one) { return FaultKey(one) == FaultKey(error); };
    if (!Blocks(error) || Any(report.findings(), is_same)) continue;
    v1::Finding& added = *report.add_findings() = error;
    AddDetail(added, "when", "once the other faults are fixed");
  }
}

// Says of each finding that needs action whether the repair fixes it, or else why not.
void AddRepairDetails(const RepairPlan& repair, v1::Report& report) {
  for (v1::Finding& finding : *report.mutable_findings()) {
    const bool needs_action =
        Blocks(finding) || finding.has_remedy() || finding.id() == FindingId::kServiceDown;
    if (!needs_action || !finding.waived().empty()) continue;
    if (WillRemain(finding, repair, report)) {
      AddDetail(finding, "repair", "leaves this to you: " + WhyLeft(finding, repair));
      continue;
    }
    // A restoration is not rehearsed, so only its effect on drift is certain.
    const bool is_guess = repair.restores_playbook && repair.has_changes && !IsDrift(finding);
    AddDetail(finding, "repair",
              is_guess ? "should mend this, by restoring the stack" : "mends this");
    finding.clear_fix();
  }
}

}  // namespace

StatusOr<v1::Report> ProposeRepair(const RepairNode& node, const Layout& layout,
                                   const Records& records, const v1::Report& status,
                                   const v1::PrescribeRequest& request) {
  const v1::Stack& live = records.LiveStack();
  ASSIGN_OR_RETURN(v1::Report report, node.DiagnoseLiveStack());
  MergeStatus(status, report);
  RepairPlan repair = PlanRepair(node, layout, live, request.driver(), report);
  if (!repair.restores_playbook) AllowSafeRestarts(node, repair);
  ChooseRestarts(node, live, request.restart(), repair, report);
  AddUncoveredErrors(repair, report);
  AddRepairDetails(repair, report);

  if (!repair.has_changes && report.restart().empty()) return report;
  *report.mutable_stack() = repair.has_changes ? repair.stack : live;
  *report.mutable_accept() = records.node.accept();
  return report;
}

}  // namespace gpuform::agent
