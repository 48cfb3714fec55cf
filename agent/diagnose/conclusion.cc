#include "agent/diagnose/faults.h"
#include "common/finding_kinds.h"
#include "common/findings.h"

namespace gpuform::agent {

void Waive(const Waivers& waivers, v1::Finding& finding) {
  for (const v1::Waiver& waiver : waivers) {
    if (GlobMatches(waiver.id(), finding.id()) &&
        (waiver.subject().empty() || GlobMatches(waiver.subject(), finding.subject())) &&
        Contains(WaivableFindings(), finding.id())) {
      finding.set_waived(waiver.reason().empty() ? "no reason was given" : waiver.reason());
    }
  }
}

void Conclude(const Waivers& waivers, v1::Report& report) {
  for (const v1::Check& check : report.checks()) {
    if (check.result() != v1::Check::UNKNOWN) continue;
    const bool denied = StrContains(check.evidence(), "Permission denied") ||
                        StrContains(check.evidence(), "may not");
    *report.add_findings() = MakeFinding(
        kWarning, "check.unknown", check.subject(),
        Format("{} could not tell for {}", check.id(), check.subject()), check.evidence(),
        denied ? "Run the doctor as root; if it was, let the service's user read it."
               : "Remove the cause, and run the doctor again.");
  }
  auto& findings = *report.mutable_findings();
  for (v1::Finding& finding : findings) Waive(waivers, finding);
  const auto rank = [](const v1::Finding& one) {
    return std::tuple(!one.waived().empty(), one.severity(), !one.caused_by().empty(),
                      KindOfFinding(one.id()).layer);
  };
  std::stable_sort(findings.begin(), findings.end(),
                   [&](auto& a, auto& b) { return rank(a) < rank(b); });
  const bool unknown =
      Any(findings, [](auto& one) { return one.id() == "check.unknown" && one.waived().empty(); });
  report.set_state(Any(findings, Blocks) ? v1::Report::FAILED
                   : unknown             ? v1::Report::PENDING
                                         : v1::Report::VERIFIED);
}

}  // namespace gpuform::agent
