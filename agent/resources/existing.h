// Toolkits that something else installed. They are completed by their package manager where one
// owns them, and otherwise by links to a tree of additions, each one recorded.
#pragma once

#include "agent/resources/trees.h"

namespace gpuform::agent {

// Sets `toolkit.existing`, unless the toolkit is to be a tree of gpuform's own.
Status FindExisting(Draft& draft, ToolkitDraft& toolkit);

// Decides where each component that it lacks comes from.
Status PlanCompletion(Draft& draft, ToolkitDraft& toolkit, const ContentsByHash& offered);

// Adds the goals that put the tree's files and the layout's links into it.
Status PlanAdditions(Draft& draft, const ToolkitDraft& toolkit);

// Adds `goal`, with `links` (flat path to target) and the folders that they need as its entries.
Status AddLinks(Draft& draft, const ToolkitDraft& toolkit,
                const std::map<std::string, std::string>& links, Goal goal);

bool IsPackaged(const ToolkitDraft& toolkit);
// Whether it is given the unversioned names and the link stub that it lacks.
bool GetsLayout(const ToolkitDraft& toolkit);

// Whether it has every component that the stack asks of it.
bool IsWhole(const ToolkitDraft& toolkit);
void CheckExisting(const ToolkitDraft& toolkit, Checklist& list);

}  // namespace gpuform::agent
