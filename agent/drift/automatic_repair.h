// Automatic repair: the node restores its active stack by itself, if its drift policy says so.
#pragma once

#include "agent/drift/drift_history.h"
#include "agent/host/layout.h"
#include "common/status.h"

namespace gpuform::agent {

// Whether the watch should start a repair now, or undo one that was interrupted.
bool IsRepairDue(const v1::NodeState& state, const DriftHistory& history, int64_t now);

// Repairs the drifts in the node's history, and records there how that went. So a repair that fails
// still returns OK; an error means that the node's own files could not be used. While another
// change or a rollout has the node, it does nothing and records nothing.
Status RepairDrift(const Layout& layout);

// Whether any process is in RepairDrift. A scan must record nothing meanwhile, or a repaired drift
// would be recorded as `cleared`.
bool IsRepairing(const Layout& layout);

}  // namespace gpuform::agent
