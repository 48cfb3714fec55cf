// Headers that a toolkit must have, and the bridges that lend them from another toolkit.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform {

// Adds a bridge to the report for each component whose needed headers the toolkit lacks. A bridge
// lends all of one component's headers, file by file: one header is useless without its siblings,
// and a whole foreign include/ breaks the compiler.
Status PlanBridges(Draft& draft);

// Lists the bridges that come and go, compared with those in `live`.
void AddBridgeChanges(Draft& draft, const v1::Report& live);

void CheckHeaders(const Draft& draft, Where where, Checklist& list);

}  // namespace gpuform
