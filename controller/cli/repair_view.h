// What `repair` shows before it changes anything.
#pragma once

#include "common/report/reports.h"

namespace gpuform::controller {

// The hosts' findings. With `with_changes`, the changes of those that have any follow as plans.
std::string DiagnosesText(const std::vector<HostReport>& diagnoses, bool with_changes, bool color);

}  // namespace gpuform::controller
