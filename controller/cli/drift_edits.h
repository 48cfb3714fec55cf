// The change to a playbook that would make a host's drift its wanted state.
#pragma once

#include "controller/cli/console.h"
#include "controller/cli/drift_view.h"

namespace gpuform::controller {

// `playbook` is a file in which to find the places, or empty. Returns the exit status: 1 if a
// drift is one that no playbook can say.
StatusOr<int> PrintEdits(const HostState& host, const std::string& playbook,
                         const Console& console);

}  // namespace gpuform::controller
