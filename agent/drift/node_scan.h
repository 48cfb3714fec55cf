// One scan of the node: its status, its drifts, and the files to watch. It runs in a child process.
//
// A quick scan only compares files with the records, so that drift can be reported at once. A full
// scan also runs the checks, asks the doctor what each drift breaks, and records the drifts in the
// node's history.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

// Does a QUICK_SCAN or FULL_SCAN job. If a change is running or the records cannot be read, the
// answer is not `compared`, and its report says why.
watch::Answer ScanNode(const Layout& layout, const watch::Job& job);

}  // namespace gpuform::agent
