#include "agent/diagnose/finding_set.h"

namespace gpuform::agent {

v1::Finding& FindingSet::Add(Severity severity, FindingId id, std::string_view subject,
                             std::string_view summary, std::string_view cause,
                             std::string_view fix) {
  return Add(MakeFinding(std::max(severity, worst_), id, subject, summary, cause, fix));
}

v1::Finding& FindingSet::Add(const v1::Finding& finding) {
  for (v1::Finding& known : *report_.mutable_findings()) {
    const bool is_same = known.id() == finding.id() && known.subject() == finding.subject() &&
                         known.summary() == finding.summary();
    if (!is_same) continue;
    known.set_severity(std::min(known.severity(), finding.severity()));
    AddInvolved(known, {finding.involves().begin(), finding.involves().end()});
    return known;
  }
  return *report_.add_findings() = finding;
}

void FindingSet::AddCheck(const v1::Check& check) {
  const bool is_known = Any(report_.checks(), [&](const v1::Check& one) {
    if (one.subject() != check.subject() || one.result() != check.result()) return false;
    // An unreadable file is reported once, whichever checks run into it.
    const bool has_same_error =
        check.result() == v1::Check::UNKNOWN && one.evidence() == check.evidence();
    return one.id() == check.id() || has_same_error;
  });
  if (!is_known) *report_.add_checks() = check;
}

void FindingSet::AddCheck(CheckId id, std::string_view subject, v1::Check::Result result,
                          std::string_view evidence, v1::Check::Reason reason) {
  AddCheck(MakeCheck(id, subject, result, evidence, reason));
}

void FindingSet::AddUnknownCheck(CheckId id, std::string_view subject, const Status& error) {
  AddCheck(id, subject, v1::Check::UNKNOWN, MessageOf(error), ReasonOf(error));
}

void FindingSet::AddSummaryCheck(int mark, CheckId id, std::string_view subject,
                                 std::string_view evidence) {
  AddCheck(id, subject, HasError(mark) ? v1::Check::FAIL : v1::Check::PASS, evidence);
}

bool FindingSet::HasError(int mark) const {
  return std::any_of(all().begin() + mark, all().end(), Blocks);
}

bool FindingSet::Has(FindingId id) const {
  return Any(all(), [&](const v1::Finding& one) { return one.id() == id; });
}

void FindingSet::Merge(const v1::Report& other, const std::string& affected) {
  for (const v1::Check& check : other.checks()) AddCheck(check);
  for (const v1::Finding& finding : other.findings()) {
    v1::Finding& kept = Add(finding);
    if (!affected.empty() && !Contains(kept.affects(), Printable(affected)))
      kept.add_affects(Printable(affected));
  }
  if (!other.gpus().empty()) *report_.mutable_gpus() = other.gpus();
  if (!other.xids().empty()) *report_.mutable_xids() = other.xids();
  for (const v1::FoundEnvironment& environment : other.environments()) {
    const auto same = [&](const auto& one) { return one.path() == environment.path(); };
    if (!Any(report_.environments(), same)) *report_.add_environments() = environment;
  }
}

void OfferRemedy(v1::Finding& finding, v1::Remedy::Kind kind, const std::string& toolkit,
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

void AddInvolved(v1::Finding& finding, const Strings& names) {
  for (const std::string& name : names) {
    const std::string printable = Printable(name);
    if (!name.empty() && !Contains(finding.involves(), printable)) finding.add_involves(printable);
  }
}

void AddFileDetail(v1::Finding& finding, std::string_view label, const std::string& path) {
  AddDetail(finding, label, path);
  AddInvolved(finding, {path});
}

}  // namespace gpuform::agent
