// `state: absent`: takes a toolkit away, whoever installed it, once nothing uses it.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Packages are removed. Any other toolkit is set aside, and stays so until gc or until a stack
// wants it again. The bridges must be planned first.
Status PlanRetirements(Draft& draft);

void CheckRetirements(const Draft& draft, Checklist& list);

}  // namespace gpuform::agent
