// `gpuform gc`. A thing goes if gpuform made it, no process uses it and no rollback needs it. What
// gpuform did not make is listed as kept, and goes only with Collect.discard_local.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "common/text.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

struct GcPlan {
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
GcPlan PlanGc(const Layout& layout, const Records& records, const v1::Collect& request);

}  // namespace gpuform::agent
