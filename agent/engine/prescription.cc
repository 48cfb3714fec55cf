#include "agent/engine/prescription.h"

#include "agent/diagnose/finding_set.h"
#include "agent/engine/gate.h"
#include "agent/engine/treatment.h"
#include "agent/host/systemd.h"
#include "common/finding_kinds.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

UnitState StateOf(const std::string& unit) { return AskUnitState(unit).value_or(UnitState()); }

void AddStatus(const v1::Report& status, v1::Report& report) {
  FindingSet notes;
  v1::Report own = status;
  own.clear_findings();
  for (const v1::Finding& finding : status.findings()) {
    const bool known = finding.id() == kServiceDown && Any(report.findings(), [&](auto& one) {
                         return FaultKey(one) == FaultKey(finding) && Blocks(one);
                       });
    if (!known && finding.id() != "change.unheard") *own.add_findings() = finding;
  }
  notes.Merge(own);
  notes.Merge(report);
  *report.mutable_checks() = notes.report().checks();
  *report.mutable_findings() = notes.report().findings();
  // A service that does not listen may only be starting, but it is not verified.
  const bool unsure =
      status.state() == v1::Report::PENDING || Any(report.findings(), [](auto& one) {
        return one.id() == kServiceDown && one.waived().empty();
      });
  if (status.state() == v1::Report::DRIFTED || status.state() == v1::Report::FAILED) {
    report.set_state(status.state());
  } else if (unsure && report.state() == v1::Report::VERIFIED) {
    report.set_state(v1::Report::PENDING);
  }
}

bool IsLeft(const v1::Finding& finding, const Treatment& treatment, const v1::Report& report) {
  if (finding.id() == kServiceDown) return !Contains(report.restart(), finding.subject());
  return Any(treatment.left, [&](auto& one) {
    return FaultKey(one) == FaultKey(finding) && one.severity() <= finding.severity();
  });
}

void ChooseRestarts(const v1::Stack& live, bool asked, Treatment& treatment, v1::Report& report) {
  for (v1::Service& service : *treatment.stack.mutable_services()) {
    if (treatment.is_playbooks) break;
    const UnitState state = StateOf(service.unit());
    service.set_never_restart(state.active == "inactive" || state.oneshot ||
                              !treatment.WouldStart(service.unit()));
  }
  for (const v1::Finding& down : report.findings()) {
    const std::string& unit = down.subject();
    if (down.id() != kServiceDown || !down.waived().empty() || Contains(report.restart(), unit))
      continue;
    const bool forbidden = treatment.is_playbooks && Any(live.services(), [&](auto& one) {
                             return one.unit() == unit && one.never_restart();
                           });
    const bool named = Any(live.services(), [&](auto& one) { return one.unit() == unit; });
    const bool mended = treatment.changes && !forbidden && Any(report.findings(), [&](auto& one) {
                          return one.id() != kServiceDown && Blocks(one) &&
                                 !IsLeft(one, treatment, report) &&
                                 (Hits(one, unit) || (named && one.id().starts_with("drift.")));
                        });
    std::string& reason = treatment.reasons[FaultKey(down)];
    if (!unit.ends_with(".service")) {
      reason = "no unit starts that process";
    } else if (StateOf(unit).oneshot) {
      reason = "it is a job, and a repair does not run one again";
    } else if (!treatment.WouldStart(unit)) {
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
std::string WhyLeft(const v1::Finding& finding, const Treatment& treatment) {
  const std::string key = FaultKey(finding);
  if (treatment.reasons.contains(key)) return treatment.reasons.at(key);
  if (treatment.is_playbooks && finding.has_remedy()) {
    return Format("the playbook '{}' decides this node's stack, so the fix belongs there",
                  treatment.stack.name());
  }
  if (treatment.taken.contains(key)) return "what the host has mends only a part of it";
  if (finding.id() == "drift.python")
    return "that environment is as found, so gpuform has no copy of it";
  if (Contains(Strings{"policy", "path", "disk", "node"}, Split(finding.id(), ".").front()))
    return "the node refuses the change";
  return std::string(KindOfFinding(finding.id()).why_left);
}

void Annotate(const Treatment& treatment, v1::Report& report) {
  const bool restores = treatment.is_playbooks && treatment.changes;
  for (const v1::Finding& next : treatment.left) {
    if (Blocks(next) &&
        !Any(report.findings(), [&](auto& one) { return FaultKey(one) == FaultKey(next); }))
      AddDetail(*report.add_findings() = next, "when", "once the rest is mended");
  }
  for (v1::Finding& finding : *report.mutable_findings()) {
    if (!Blocks(finding) && !finding.has_remedy() && finding.id() != kServiceDown) continue;
    if (!finding.waived().empty()) continue;
    if (!IsLeft(finding, treatment, report)) {
      const bool sure = !restores || finding.id().starts_with("drift.");
      AddDetail(finding, "repair",
                sure ? "mends this" : "should mend this, by restoring the stack");
      finding.clear_fix();
      continue;
    }
    AddDetail(finding, "repair", "leaves this to you: " + WhyLeft(finding, treatment));
  }
}

}  // namespace

StatusOr<v1::Report> WritePrescription(const Layout& layout, const probe::Gpus& gpus,
                                       const Records& records, const v1::Report& status,
                                       bool restart) {
  const v1::Stack& live = records.LiveStack();
  DoctorOptions consultation;
  BriefDoctor(records.node, live, records.trees, consultation);
  ASSIGN_OR_RETURN(v1::Report report, Consult(consultation));
  AddStatus(status, report);
  Treatment treatment = PlanTreatment(layout, gpus, records, report);
  ChooseRestarts(live, restart, treatment, report);
  Annotate(treatment, report);
  if (!treatment.changes && report.restart().empty()) return report;
  *report.mutable_stack() = treatment.changes ? treatment.stack : live;
  *report.mutable_accept() = records.node.accept();
  return report;
}

}  // namespace gpuform::agent
