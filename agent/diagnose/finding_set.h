// Collects the checks and findings of one part of a diagnosis.
#pragma once

#include "common/findings.h"

namespace gpuform::agent {

using Severity = v1::Finding::Severity;
inline constexpr Severity kError = v1::Finding::ERROR;
inline constexpr Severity kWarning = v1::Finding::WARNING;
inline constexpr Severity kInfo = v1::Finding::INFO;

class FindingSet {
 public:
  // The same id, subject and summary again only raises the severity.
  v1::Finding& Add(Severity severity, std::string_view id, std::string_view subject,
                   std::string_view summary, std::string_view cause, std::string_view fix);
  v1::Finding& Add(Severity severity, FindingId id, std::string_view subject,
                   std::string_view summary, std::string_view cause, std::string_view fix) {
    return Add(severity, Name(id), subject, summary, cause, fix);
  }
  void Check(std::string_view id, std::string_view subject, v1::Check::Result result,
             std::string_view evidence);
  void Unknown(std::string_view id, std::string_view subject, std::string_view why) {
    Check(id, subject, v1::Check::UNKNOWN, why);
  }
  // A check that fails if an error was added since `mark`, which is an earlier size().
  void Conclude(int mark, std::string_view id, std::string_view subject, std::string_view evidence);
  // Takes over another part's notes, marking its findings as affecting `who`, if not empty.
  void Merge(const v1::Report& other, const std::string& who = "");

  int size() const { return report_.findings_size(); }
  bool HasError(int mark = 0) const;
  const v1::Report& report() const { return report_; }
  v1::Report& report() { return report_; }

 private:
  v1::Finding& Keep(const v1::Finding& finding);
  void Keep(const v1::Check& check);

  v1::Report report_;
};

// Says how `repair` can mend it.
void Offer(v1::Finding& finding, v1::Remedy::Kind kind, const std::string& toolkit,
           const Strings& names = {}, const std::string& donor = "");

// Adds a labelled line, once.
void AddDetail(v1::Finding& finding, std::string_view label, std::string_view text);

}  // namespace gpuform::agent
