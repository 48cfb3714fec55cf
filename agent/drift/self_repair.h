// Automatic repair, under the node's drift policy.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

// Whether a node in that state should try now.
bool IsRepairDue(const v1::NodeState& state, const watch::Ledger& ledger, int64_t now);

// Mends the ledger's drifts, and records how that went. It does nothing, and records nothing, while
// someone else has the node. An error is one of the ledger.
Status RepairDrift(const Layout& layout);

// Meanwhile a drift that goes is the repair's to record.
bool IsRepairing(const Layout& layout);

}  // namespace gpuform::agent
