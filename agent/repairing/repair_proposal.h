// Answers the Prescribe call: the stack that a repair would apply, the services that it would
// restart, and what it leaves to a person. The controller then sends that stack back as an ordinary
// apply.
#pragma once

#include "agent/repairing/repair_node.h"

namespace gpuform::agent {

// `status` is the node's status, taken just now. The result has its checks and findings and the
// doctor's, and each error has a detail that says whether the repair fixes it. The result has no
// stack if there is nothing to do. Writes nothing.
StatusOr<v1::Report> ProposeRepair(const RepairNode& node, const Layout& layout,
                                   const Records& records, const v1::Report& status,
                                   const v1::PrescribeRequest& request);

}  // namespace gpuform::agent
