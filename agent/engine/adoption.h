// Answers the Describe call: what a node has, as a stack that it matches already.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

// Report.stack is tried on the node: whatever it would change, or could not verify, is left out and
// flagged. A stack from another root folder cannot be tried. Writes nothing.
StatusOr<v1::Report> Adopt(const Layout& layout, const Records& records,
                           const v1::DescribeRequest& request);

}  // namespace gpuform::agent
