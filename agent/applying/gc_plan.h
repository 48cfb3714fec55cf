// Plans `gpuform gc`. A thing is deleted if gpuform made it, no process uses it and no rollback
// needs it. What gpuform did not make is listed as kept, and is deleted only with
// Collect.discard_local.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "common/text.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

struct GcPlan {
  // What the user is shown: the changes, what is kept, the losses and the token.
  v1::Report report;
  // The paths that are deleted whole.
  Strings paths;
  // The trees among `paths` from which others' files are rescued first.
  std::vector<stored::Tree> rescues;
  // JIT caches of which only the compilers' output is deleted.
  Strings caches;
  // The numbers of the generations that are forgotten.
  std::vector<uint32_t> generations;
};

// Writes nothing.
GcPlan PlanGc(const Layout& layout, const Records& records, const v1::Collect& request);

}  // namespace gpuform::agent
