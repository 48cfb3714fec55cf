#include "agent/diagnose/finding_set.h"

#include "common/findings.h"

namespace gpuform::agent {

v1::Finding& FindingSet::Keep(const v1::Finding& finding) {
  for (v1::Finding& known : *report_.mutable_findings()) {
    if (known.id() != finding.id() || known.subject() != finding.subject() ||
        known.summary() != finding.summary())
      continue;
    known.set_severity(std::min(known.severity(), finding.severity()));
    return known;
  }
  return *report_.add_findings() = finding;
}

void FindingSet::Keep(const v1::Check& check) {
  const bool known = Any(report_.checks(), [&](const v1::Check& one) {
    const bool same_result = one.id() == check.id() && one.result() == check.result();
    // One unreadable file costs one check, whoever trips over it.
    const bool same_trouble = check.result() == v1::Check::UNKNOWN &&
                              one.result() == check.result() && one.evidence() == check.evidence();
    return one.subject() == check.subject() && (same_result || same_trouble);
  });
  if (!known) *report_.add_checks() = check;
}

v1::Finding& FindingSet::Add(Severity severity, std::string_view id, std::string_view subject,
                             std::string_view summary, std::string_view cause,
                             std::string_view fix) {
  return Keep(MakeFinding(severity, id, subject, summary, cause, fix));
}

void FindingSet::Check(std::string_view id, std::string_view subject, v1::Check::Result result,
                       std::string_view evidence) {
  Keep(MakeCheck(id, subject, result, evidence));
}

bool FindingSet::HasError(int mark) const {
  return std::any_of(report_.findings().begin() + mark, report_.findings().end(), Blocks);
}

void FindingSet::Conclude(int mark, std::string_view id, std::string_view subject,
                          std::string_view evidence) {
  Check(id, subject, HasError(mark) ? v1::Check::FAIL : v1::Check::PASS, evidence);
}

void FindingSet::Merge(const v1::Report& other, const std::string& who) {
  for (const v1::Check& check : other.checks()) Keep(check);
  for (const v1::Finding& finding : other.findings()) {
    v1::Finding& kept = Keep(finding);
    if (!who.empty() && !Contains(kept.affects(), Printable(who))) kept.add_affects(Printable(who));
  }
  for (const v1::FoundEnvironment& environment : other.environments()) {
    const auto same = [&](const auto& one) { return one.path() == environment.path(); };
    if (!Any(report_.environments(), same)) *report_.add_environments() = environment;
  }
}

void Offer(v1::Finding& finding, v1::Remedy::Kind kind, const std::string& toolkit,
           const Strings& names, const std::string& donor) {
  v1::Remedy& remedy = *finding.mutable_remedy();
  remedy.set_kind(kind);
  remedy.set_toolkit(toolkit);
  remedy.mutable_names()->Assign(names.begin(), names.end());
  remedy.set_donor(donor);
}

void AddDetail(v1::Finding& finding, std::string_view label, std::string_view text) {
  const std::string printable = Printable(text);
  if (Any(finding.details(),
          [&](auto& one) { return one.label() == label && one.text() == printable; }))
    return;
  v1::Finding::Detail& detail = *finding.add_details();
  detail.set_label(std::string(label));
  detail.set_text(printable);
}

}  // namespace gpuform::agent
