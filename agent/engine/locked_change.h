// What every change goes through, whether a caller asked for it or the node makes it by itself.
#pragma once

#include "agent/engine/change_log.h"
#include "agent/engine/planner.h"
#include "agent/host/node_lock.h"

namespace gpuform::agent {

// Such as "applying 'cuda13'".
std::string Doing(const v1::PlanRequest& wanted);

// Takes the node's lock, and loads the records.
StatusOr<NodeLock> EnterNode(const Layout& layout, const Caller& caller, const std::string& doing,
                             Records& records);

// Makes the change, and tells the log and whoever asks later. `records` become the new ones.
// The caller holds the lock.
StatusOr<v1::Report> MakeLoggedChange(const Layout& layout, Records& records, Proposal proposal,
                                      const v1::ApplyRequest& request, const Caller& caller);

}  // namespace gpuform::agent
