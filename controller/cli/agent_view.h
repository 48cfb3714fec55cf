// What `enroll` and `unenroll` print.
#pragma once

#include "common/report/reports.h"

namespace gpuform::controller {

// The steps planned or taken on each host's agent. Hosts with the same report are shown once.
std::string AgentReportsText(const std::vector<HostReport>& reports, bool color);

}  // namespace gpuform::controller
