#include "common/findings.h"

#include "absl/strings/cord.h"

namespace gpuform {
namespace {

constexpr char kReasonKey[] = "gpuform/reason";

}  // namespace

v1::Finding MakeFinding(v1::Finding::Severity severity, FindingId id, std::string_view subject,
                        std::string_view summary, std::string_view cause, std::string_view fix) {
  v1::Finding finding;
  finding.set_severity(severity);
  finding.set_id(Name(id));
  finding.set_subject(Printable(subject));
  finding.set_summary(Printable(summary));
  finding.set_cause(Printable(cause));
  finding.set_fix(Printable(fix));
  return finding;
}

v1::Check MakeCheck(CheckId id, std::string_view subject, v1::Check::Result result,
                    std::string_view evidence, v1::Check::Reason reason) {
  v1::Check check;
  check.set_id(Name(id));
  check.set_subject(Printable(subject));
  check.set_result(result);
  check.set_checked_at(Timestamp());
  check.set_evidence(Printable(evidence));
  check.set_reason(reason);
  return check;
}

v1::Finding FindingFromError(v1::Finding::Severity severity, const Status& error, FindingId id) {
  v1::Finding finding = MakeFinding(severity, id, "", MessageOf(error), "", FixOf(error));
  // The error's own id stays a string, since it may have come from a newer agent.
  if (const std::string own = IdOf(error); !own.empty()) finding.set_id(own);
  return finding;
}

void AddFailure(v1::Report& report, const Status& error, FindingId id) {
  report.set_state(v1::Report::FAILED);
  *report.add_findings() = FindingFromError(v1::Finding::ERROR, error, id);
}

bool IsCausedByDrift(const v1::Finding& finding) {
  return Any(finding.caused_by(), [](const std::string& id) { return FindingInfoOf(id).is_drift; });
}

bool Blocks(const v1::Finding& finding) {
  return finding.severity() == v1::Finding::ERROR && finding.waived().empty() &&
         !finding.preexisting();
}

bool IsOpenQuestion(const v1::Finding& finding) {
  return finding.id() == FindingId::kCheckUnknown && finding.waived().empty() &&
         !finding.preexisting();
}

bool Involves(const v1::Finding& finding, std::string_view name) {
  return StrContains(finding.subject(), name) ||
         Any(finding.involves(), [&](const std::string& one) { return StrContains(one, name); });
}

bool OnlyAwaitsRestart(const v1::Report& report) {
  const auto is_open = [](const v1::Finding& one) { return Blocks(one) || IsOpenQuestion(one); };
  const auto is_stale = [](const v1::Check& one) {
    return one.id() == CheckId::kServiceCurrent && one.result() == v1::Check::UNKNOWN;
  };
  return report.state() == v1::Report::PENDING && Any(report.checks(), is_stale) &&
         !Any(report.findings(), is_open);
}

const Strings& WaivableFindings() {
  static const Strings kNames = [] {
    Strings names;
    for (const FindingId id : AllFindingIds()) {
      if (InfoOf(id).is_waivable) names.push_back(Name(id));
    }
    std::ranges::sort(names);
    return names;
  }();
  return kNames;
}

Status WithReason(Status error, v1::Check::Reason reason) {
  error.SetPayload(kReasonKey, absl::Cord(v1::Check::Reason_Name(reason)));
  return error;
}

v1::Check::Reason ReasonOf(const Status& error) {
  const std::string name(error.GetPayload(kReasonKey).value_or(absl::Cord()));
  if (v1::Check::Reason reason{}; v1::Check::Reason_Parse(name, &reason)) return reason;
  return absl::IsPermissionDenied(error) ? v1::Check::ACCESS_DENIED : v1::Check::REASON_UNSPECIFIED;
}

}  // namespace gpuform
