// What `gpuform drift accept` prints: the change to a playbook that would make a host's drift its
// wanted state.
#pragma once

#include "controller/cli/console.h"
#include "controller/cli/drift_view.h"

namespace gpuform::controller {

// With a `playbook` file, each edit also gets its line there. Returns the exit status: 1 if a
// drift cannot be expressed in a playbook.
StatusOr<int> PrintEdits(const HostDrift& host, const std::string& playbook,
                         const Console& console);

}  // namespace gpuform::controller
