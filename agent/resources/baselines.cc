#include "agent/resources/baselines.h"

#include "agent/resources/resource.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using PartKind = ForeignPart::Kind;

// Changes the environment's fingerprint, since an import that passed before a file changed proves
// nothing.
void InvalidateImportEvidence(NodePlan& plan, const ForeignPart& part) {
  for (EnvironmentState& environment : plan.state.environments) {
    if (environment.spec.path() != part.name) continue;
    for (int i = 0; i < part.states.states_size(); ++i) {
      if (part.states.states(i) != baseline::FileStates::SAME)
        environment.scan.fingerprint += Format(" {}:{}", i, part.states.stamps(i));
    }
  }
}

// Adds the plan's line for a part whose present state becomes its baseline.
void PlanAcceptance(NodePlan& plan, const ForeignPart& part) {
  std::string_view resource = kServiceResource;
  if (part.kind == PartKind::kToolkit) resource = kToolkitResource;
  if (part.kind == PartKind::kEnvironment) resource = kPythonResource;
  if (!part.error.ok()) {
    plan.AddChange(resource, Format("accept {} as it is now, since {}", part.Subject(),
                                    MessageOf(part.error)));
  } else if (part.Differs()) {
    plan.AddChange(resource, "accept that " + part.difference);
  }
}

std::string UnchangedEvidence(const ForeignPart& part) {
  if (part.HasFiles())
    return Format("{} as when it was verified", Count(part.states.states_size(), "file"));
  return part.kind == PartKind::kBoot ? "it starts at boot"
                                      : "its command and user are as when it was verified";
}

// Compares each foreign part with its baseline, and adds a line to the plan for each difference
// that the change accepts.
Status PlanBaselines(NodePlan& plan) {
  const auto index = BaselineStore(plan.layout()).ReadIndex(plan.snapshot().node.changes());
  if (plan.intent().AcceptsDrift() && IdOf(index.status()) == FindingId::kStateNewer)
    return index.status();
  plan.state.foreign_parts = CompareForeignParts(plan, index);
  for (const ForeignPart& part : plan.state.foreign_parts) {
    if (part.kind == PartKind::kEnvironment) InvalidateImportEvidence(plan, part);
    if (plan.intent().AcceptsDrift() && !part.fails_otherwise) PlanAcceptance(plan, part);
    const bool is_off_at_boot =
        part.kind == PartKind::kBoot && part.is_readable && !part.now.starts_at_boot();
    if (is_off_at_boot && (!part.Differs() || plan.intent().AcceptsDrift())) {
      plan.AddFinding(v1::Finding::WARNING, FindingId::kServiceBoot, part.name,
                      part.name + " does not start at boot",
                      Format("Unless something else starts it: systemctl enable {}", part.name));
    }
  }
  return OkStatus();
}

void CheckBaselines(const NodePlan& plan, Checklist& list) {
  for (const ForeignPart& part : plan.state.foreign_parts) {
    if (part.fails_otherwise) continue;
    const bool is_covered = part.recorded && part.is_readable &&
                            (part.kind != PartKind::kBoot || part.now.starts_at_boot());
    if (!part.error.ok()) {
      list.Add(part.Check(), part.Subject(), v1::Check::UNKNOWN,
               MessageOf(part.error) + "; applying the playbook records it anew");
    } else if (part.Differs()) {
      list.Add(part.Check(), part.Subject(), v1::Check::FAIL, part.difference);
    } else if (is_covered) {
      list.Add(part.Check(), part.Subject(), v1::Check::PASS, UnchangedEvidence(part));
    }
  }
}

}  // namespace

CheckId ForeignPart::Check() const {
  constexpr std::array kIds = {CheckId::kBaselineToolkit, CheckId::kBaselinePython,
                               CheckId::kBaselineCommand, CheckId::kBaselineBoot};
  return kIds.at(static_cast<size_t>(kind));
}

std::string ForeignPart::Subject() const {
  constexpr std::array kSuffixes = {"/files", "", "/command", "/boot"};
  return Printable(name) + kSuffixes.at(static_cast<size_t>(kind));
}

bool IsForeignSubject(const std::string& subject) {
  return GlobMatches("cuda-*/files", subject) || GlobMatches("*.service/command", subject) ||
         GlobMatches("*.service/boot", subject);
}

bool BaselinesNeedSaving(const NodePlan& plan) {
  return Any(plan.state.foreign_parts, [](const ForeignPart& part) {
    if (!part.error.ok() || !part.is_readable) return false;
    return part.restamped || !part.recorded ||
           (part.now.starts_at_boot() && !part.recorded->starts_at_boot());
  });
}

Resource BaselinesResource() {
  return {.observe = PlanBaselines,
          .plan = PlanBaselines,
          .check = InAnyPhase<CheckBaselines>,
          .phases = {VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
