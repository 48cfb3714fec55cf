// Toolkits. gpuform's own is a tree and a link to it. One that something else installed is kept,
// and only added to.
#pragma once

#include "agent/resources/checklist.h"
#include "agent/resources/trees.h"

namespace gpuform::agent {

// Fills in the state of each toolkit of the active stack, as it is on the node.
Status ObserveToolkitContents(NodePlan& plan);

// Where users find that X.Y, whether or not the stack has it.
std::string ToolkitPath(const NodePlan& plan, const std::string& version);

// Their files, their compilers and their libraries.
void CheckToolkits(const NodePlan& plan, VerifyPhase phase, Checklist& list);

}  // namespace gpuform::agent
