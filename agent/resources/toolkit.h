// Toolkits. gpuform's own is a tree and a link to it. One that something else installed is kept,
// and only added to.
#pragma once

#include "agent/resources/checklist.h"
#include "agent/resources/trees.h"

namespace gpuform::agent {

// Fills in the state of each toolkit of the active stack, as it is on the node.
Status ObserveToolkitContents(NodePlan& plan);

// Asks for /usr/local/cuda to lead to `chosen`, through update-alternatives where that manages it.
Status PlanDefaultToolkit(NodePlan& plan, const ToolkitState& chosen);

// Where users find that X.Y, whether or not the stack has it.
std::string ToolkitPath(const NodePlan& plan, const std::string& version);

// Adds the checks of each toolkit's files, compiler and libraries.
void CheckToolkits(const NodePlan& plan, VerifyPhase phase, Checklist& list);

}  // namespace gpuform::agent
