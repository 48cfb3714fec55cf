// Compares a draft's goals with the node. This is the one place that decides which live paths
// change, and that remembers what stood at each before gpuform did.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Fills in the steps, their changes, each goal's differences, and what the next node owns.
Status CompareGoals(Draft& draft);

// One check for each goal.
void CheckGoals(const Draft& draft, Checklist& list);

}  // namespace gpuform::agent
