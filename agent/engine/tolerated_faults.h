// A repair or a rollback cannot mend the driver, or what others have changed in the parts of the
// stack that are theirs. Undoing it would not mend those either, so they do not stop it.
#pragma once

#include "agent/engine/verifier.h"

namespace gpuform::agent {

// The checks of `verdict` that decide whether the draft's change stands.
Verdict WithoutToleratedFaults(const Draft& draft, const Verdict& verdict);

}  // namespace gpuform::agent
