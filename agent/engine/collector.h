// `gpuform gc`. It keeps the active generation and the newest others, with their trees and blobs,
// and whatever a process has mapped. It deletes the rest, and retired toolkits.
#pragma once

#include "agent/engine/store.h"
#include "agent/host/layout.h"
#include "common/text.h"

namespace gpuform {

struct Collection {
  // Its changes, notes and token.
  v1::Report report;
  Strings paths;
  std::vector<uint32_t> generations;
};

// Writes nothing.
Collection PlanCollection(const Layout& layout, const Records& records, uint32_t keep);

// The caller holds the node's lock. It forgets first and deletes afterwards, and if it is cut short
// in between, recovery finishes the work.
Status Collect(Store& store, const Records& records, const Collection& collection);

}  // namespace gpuform
