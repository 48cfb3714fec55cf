// Toolkits that something else installed. They are completed by their package manager where one
// owns them, and otherwise by links to a tree of additions, each one recorded.
#pragma once

#include "agent/resources/checklist.h"
#include "agent/resources/trees.h"

namespace gpuform::agent {

// Sets `toolkit.existing`, unless the toolkit is to be a tree of gpuform's own.
Status FindExisting(NodePlan& plan, ToolkitState& toolkit);

// The same for the active stack. A toolkit that is gone is set too, and holds nothing.
Status ObserveExisting(NodePlan& plan, ToolkitState& toolkit);

// Decides where each component that it lacks comes from.
Status PlanCompletion(NodePlan& plan, ToolkitState& toolkit);

// Adds the goals that put the tree's files and the layout's links into it.
Status PlanAdditions(NodePlan& plan, const ToolkitState& toolkit);

// Adds `desired`, with `links` (flat path to target) and the folders that they need as its entries.
Status AddLinks(NodePlan& plan, const ToolkitState& toolkit,
                const std::map<std::string, std::string>& links, DesiredPaths desired);

bool IsPackaged(const ToolkitState& toolkit);
// Whether it is given the unversioned names and the link stub that it lacks.
bool GetsLayout(const ToolkitState& toolkit);

// Whether it has every component that the stack asks of it.
bool IsWhole(const ToolkitState& toolkit);
void CheckExisting(const ToolkitState& toolkit, Checklist& list);

}  // namespace gpuform::agent
