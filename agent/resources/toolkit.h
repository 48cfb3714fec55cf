// Toolkits. gpuform's own is a tree and a link to it. One that something else installed is kept,
// and only added to.
#pragma once

#include "agent/resources/trees.h"

namespace gpuform::agent {

// Finds what each toolkit holds and lacks. If that leaves anything in the plan's needs_contents or
// needs_release, the draft can go no further.
Status DescribeToolkits(Draft& draft, const ContentsByHash& offered);

// Adds the goals for each toolkit and for /usr/local/cuda. The bridges must be planned first.
Status PlanToolkits(Draft& draft);
// Where users find that X.Y, whether or not the stack has it.
std::string ToolkitPath(const Draft& draft, const std::string& version);

void CheckToolkits(const Draft& draft, Where where, Checklist& list);

}  // namespace gpuform::agent
