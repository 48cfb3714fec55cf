// Makes the findings and checks of a report, and says which of them count. catalogue.h lists their
// ids.
#pragma once

#include <string_view>

#include "common/catalogue.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/v1/report.pb.h"

namespace gpuform {

// These make all the text printable, since it may quote a user's files.
v1::Finding MakeFinding(v1::Finding::Severity severity, FindingId id, std::string_view subject,
                        std::string_view summary, std::string_view cause, std::string_view fix);
v1::Check MakeCheck(CheckId id, std::string_view subject, v1::Check::Result result,
                    std::string_view evidence,
                    v1::Check::Reason reason = v1::Check::REASON_UNSPECIFIED);

// Turns an error into a finding with its message and fix. `id` serves if the error has none.
v1::Finding FindingFromError(v1::Finding::Severity severity, const Status& error, FindingId id);
// Marks `report` as failed, and adds `error` as such a finding.
void AddFailure(v1::Report& report, const Status& error, FindingId id);

// The catalogue's row for its id. An id that this build does not know gets a row's defaults.
inline const FindingInfo& InfoOf(const v1::Finding& finding) { return FindingInfoOf(finding.id()); }
inline const CheckInfo& InfoOf(const v1::Check& check) { return CheckInfoOf(check.id()); }

inline bool IsDrift(const v1::Finding& finding) { return InfoOf(finding).is_drift; }
// Whether `caused_by` names some drift.
bool IsCausedByDrift(const v1::Finding& finding);
// Whether it is an error that is neither waived nor older than the change that reports it.
bool Blocks(const v1::Finding& finding);
// The same for a finding that says that a check could not tell.
bool IsOpenQuestion(const v1::Finding& finding);
// Whether `name`, such as a folder, a soname or a header, is part of its subject or of an entry of
// `involves`.
bool Involves(const v1::Finding& finding, std::string_view name);

// Whether the node is pending only because a unit runs on files that have been replaced since it
// started. Such a node serves, and would be verified after a restart.
bool OnlyAwaitsRestart(const v1::Report& report);

// The names that a playbook's `accept` may use, sorted.
const Strings& WaivableFindings();

// Carries a check's reason in an error, from where a probe fails to where its result is made.
Status WithReason(Status error, v1::Check::Reason reason);
// The reason that WithReason gave, or ACCESS_DENIED for a PermissionDenied error that has none.
v1::Check::Reason ReasonOf(const Status& error);

}  // namespace gpuform
