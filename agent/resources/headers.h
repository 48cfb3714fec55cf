// Headers that a toolkit must have, and the bridges that lend them from another toolkit. A bridge
// lends all of one component's headers, file by file: one header is useless without its siblings,
// and a whole foreign include/ breaks the compiler.
#pragma once

#include "agent/resources/checklist.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// "12 headers of curand from CUDA 12.8.1".
std::string DescribeBridge(const v1::Bridge& bridge);

// Adds the checks of the bridges, and a probe that compiles each needed header.
void CheckHeaders(const NodePlan& plan, VerifyPhase phase, Checklist& list);

}  // namespace gpuform::agent
