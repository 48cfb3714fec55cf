// Which failed checks undo a change. A repair or a rollback cannot mend the driver, or what others
// have changed in the parts of the stack that are theirs. Undoing it would not mend those either,
// so they do not stop it. Each check's row in the catalogue says how it counts.
#pragma once

#include "agent/verifying/verifier.h"

namespace gpuform::agent {

// Whether the change may go on, given the checks that have run so far.
bool AllowsChange(const Verdict& verdict, const NodePlan& plan);

}  // namespace gpuform::agent
