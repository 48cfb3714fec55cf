// `gpuform gc`. A thing goes if gpuform made it, no process uses it and no rollback needs it. What
// gpuform did not make is listed as kept, and goes only with Collect.discard_local.
#pragma once

#include "agent/engine/store.h"
#include "agent/host/layout.h"
#include "common/text.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

struct Collection {
  // Its changes, what it keeps, its losses and its token.
  v1::Report report;
  // What is deleted.
  Strings paths;
  // The trees among those from which others' files are rescued first.
  std::vector<stored::Tree> rescues;
  // JIT caches of which only the compilers' output is deleted.
  Strings caches;
  std::vector<uint32_t> generations;
};

// Writes nothing.
Collection PlanCollection(const Layout& layout, const Records& records, const v1::Collect& request);

// The caller holds the node's lock. It forgets first and deletes afterwards, and if it is cut short
// in between, recovery finishes the work.
Status Collect(Store& store, const Layout& layout, const Records& records,
               const Collection& collection);

}  // namespace gpuform::agent
