// Turns the checks of a managed stack into findings, and applies a playbook's waivers. Pure.
#pragma once

#include <string_view>

#include "gpuform/v1/report.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// The entries of a playbook's `accept`.
using Waivers = google::protobuf::RepeatedPtrField<v1::Waiver>;

// Sets `finding.waived` if the finding can be waived, and a waiver matches its id and subject.
void ApplyWaivers(const Waivers& waivers, v1::Finding& finding);

// Adds a finding for each check of `report` that failed or is unknown, drift first, and sets the
// report's state. A probe that fails on a drifted node is taken to follow from drift in what it
// uses.
void ExplainFailedChecks(const Waivers& waivers, v1::Report& report);

// Whether the check failed or is unknown, and the finding that it gives is not waived.
bool FailsUnwaived(const Waivers& waivers, const v1::Check& check);

// The check.unknown warning for a check that could not tell, with a fix that suits its reason.
v1::Finding ExplainUnknownCheck(const v1::Check& check);

// Whether a check or a probe could not read or run something for lack of rights.
bool IsAccessDenied(v1::Check::Reason reason, std::string_view evidence);

}  // namespace gpuform::agent
