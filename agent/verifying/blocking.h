// Decides which failed checks undo a change. A repair or a rollback cannot fix the driver, or what
// others have changed in the parts of the stack that gpuform did not make. Undoing it would not fix
// those either, so they do not stop it. Each check's row in common/checks.def says how it counts.
#pragma once

#include "agent/verifying/verifier.h"

namespace gpuform::agent {

// Whether the change may go on, given the checks that have run so far. Pure.
bool AllowsChange(const Verdict& verdict, const NodePlan& plan);

}  // namespace gpuform::agent
