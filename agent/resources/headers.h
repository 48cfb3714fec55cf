// Headers that a toolkit must have, and the bridges that lend them from another toolkit.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Adds a bridge to the report for each component whose needed headers the toolkit lacks. A bridge
// lends all of one component's headers, file by file: one header is useless without its siblings,
// and a whole foreign include/ breaks the compiler.
Status PlanBridges(Draft& draft);

// Lists the bridges that come and go, compared with those in `live`.
void AddBridgeChanges(Draft& draft, const v1::Report& live);

// "12 headers of curand from CUDA 12.8.1".
std::string DescribeBridge(const v1::Bridge& bridge);

void CheckHeaders(const Draft& draft, Where where, Checklist& list);

}  // namespace gpuform::agent
