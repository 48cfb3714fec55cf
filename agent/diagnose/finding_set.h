// Collects the checks and findings of one part of a diagnosis, and keeps each only once.
#pragma once

#include "common/findings.h"

namespace gpuform::agent {

// A lower value is worse, so std::min picks the worse of two.
using Severity = v1::Finding::Severity;
inline constexpr Severity kError = v1::Finding::ERROR;
inline constexpr Severity kWarning = v1::Finding::WARNING;
inline constexpr Severity kInfo = v1::Finding::INFO;

constexpr Severity ErrorIf(bool is_error) { return is_error ? kError : kWarning; }

// Not thread-safe. A reference to a finding stays valid while others are added.
class FindingSet {
 public:
  // Returns the finding, so that the caller can add details. If one with the same id, subject and
  // summary is there already, that one is returned, with the worse of the two severities.
  v1::Finding& Add(Severity severity, FindingId id, std::string_view subject,
                   std::string_view summary, std::string_view cause, std::string_view fix);
  v1::Finding& Add(const v1::Finding& finding);

  // Until the next call, no finding is added as worse than `worst`.
  void LimitSeverity(Severity worst) { worst_ = worst; }

  void AddCheck(CheckId id, std::string_view subject, v1::Check::Result result,
                std::string_view evidence,
                v1::Check::Reason reason = v1::Check::REASON_UNSPECIFIED);
  // Records that `error` kept the check from telling.
  void AddUnknownCheck(CheckId id, std::string_view subject, const Status& error);
  // Records that something was looked at. The check fails if an error was added since `mark`.
  void AddSummaryCheck(int mark, CheckId id, std::string_view subject, std::string_view evidence);

  // Adds the checks, findings, environments and GPUs of `other`. Unless `affected` is empty, those
  // findings are marked as affecting that service.
  void Merge(const v1::Report& other, const std::string& affected = "");

  // Stands for the findings so far, so that a caller can later ask about those added since.
  int Mark() const { return report_.findings_size(); }
  bool HasError(int mark = 0) const;
  bool Has(FindingId id) const;

  const google::protobuf::RepeatedPtrField<v1::Finding>& all() const { return report_.findings(); }
  const v1::Report& report() const { return report_; }
  v1::Report& report() { return report_; }

 private:
  void AddCheck(const v1::Check& check);

  v1::Report report_;
  Severity worst_ = kError;
};

// Says how `repair` can mend the finding. report.proto explains the arguments for each kind.
void OfferRemedy(v1::Finding& finding, v1::Remedy::Kind kind, const std::string& toolkit,
                 const Strings& names = {}, const std::string& donor = "");

// Adds a labelled line for people, unless the finding has it already.
void AddDetail(v1::Finding& finding, std::string_view label, std::string_view text);
// Records paths, sonames, headers or packages that the finding concerns. The drift watch uses them
// to tell whether a changed file explains the finding. Empty names are ignored.
void AddInvolved(v1::Finding& finding, const Strings& names);
// Does both, for a line that is only a path.
void AddFileDetail(v1::Finding& finding, std::string_view label, const std::string& path);

}  // namespace gpuform::agent
