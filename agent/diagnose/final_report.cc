// The last step of a diagnosis: waivers, order and state.
#include "agent/diagnose/faults.h"

namespace gpuform::agent {
namespace {

// Sorts open findings before waived ones, errors before warnings, and causes before their effects.
auto ReadingOrderOf(const v1::Finding& finding) {
  return std::tuple(!finding.waived().empty(), finding.severity(), !finding.caused_by().empty(),
                    InfoOf(finding).layer);
}

v1::Report::State StateOfFindings(const v1::Report& report) {
  if (Any(report.findings(), Blocks)) return v1::Report::FAILED;
  return Any(report.findings(), IsOpenQuestion) ? v1::Report::PENDING : v1::Report::VERIFIED;
}

}  // namespace

void FinishReport(const Waivers& waivers, v1::Report& report) {
  for (const v1::Check& check : report.checks()) {
    if (check.result() == v1::Check::UNKNOWN) *report.add_findings() = ExplainUnknownCheck(check);
  }
  auto& findings = *report.mutable_findings();
  for (v1::Finding& finding : findings) ApplyWaivers(waivers, finding);
  std::stable_sort(findings.begin(), findings.end(), [](const auto& a, const auto& b) {
    return ReadingOrderOf(a) < ReadingOrderOf(b);
  });
  report.set_state(StateOfFindings(report));
}

}  // namespace gpuform::agent
