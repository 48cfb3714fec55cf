// Every resource, in one table. The planner and the verifier go through it.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Has each resource add its goals. The toolkits must be described first.
Status AddGoals(Draft& draft);

// Has each resource add what it wants verified at that stage of a change.
void AddChecks(const Draft& draft, Where where, Checklist& list);

}  // namespace gpuform::agent
