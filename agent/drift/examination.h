// One look at the node: its status, its drifts, and what to watch.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

// For a GLANCE or an EXAMINE. The second also records the drifts in the ledger.
watch::Answer Examine(const Layout& layout, const watch::Job& job);

}  // namespace gpuform::agent
