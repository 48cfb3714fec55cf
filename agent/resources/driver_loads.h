// Proves that the driver's library loads: host-wide, and as each managed service would load it.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Adds nothing on a host that has no GPU, or no loaded driver.
void CheckDriverLoads(const Draft& draft, Where where, Checklist& list);

}  // namespace gpuform::agent
