// What `gpuform drift` and `gpuform hold` print.
#pragma once

#include "common/report/reports.h"
#include "controller/operations/drift.h"

namespace gpuform::controller {

// Hosts that have drifted in the same way are shown once.
std::string DriftText(const std::vector<HostDrift>& hosts, bool color);
Json DriftsJson(const std::vector<HostDrift>& hosts);
// 1 for drift or a failure; else 3 for a host that is pending or did not answer; else 0.
int DriftExitStatus(const std::vector<HostDrift>& hosts);
// Who has suspended automatic repair, until when, and why.
std::string HoldText(const v1::Hold& hold);

}  // namespace gpuform::controller
