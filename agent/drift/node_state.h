// A node's state as callers get it.
#pragma once

#include <functional>

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

// Adds the events, the hold and repair's trouble.
void AddLedger(const StatusOr<watch::Ledger>& ledger, v1::NodeState& state);

// A daemon holds this file's lock while it watches.
std::string DaemonLockOf(const Layout& layout);
// The watch_trouble of a process that is not the daemon.
std::string TroubleWithoutDaemon(const Layout& layout, const v1::Report& report);

// Examines the node now. It gives up once `has_gone` says so, and leaves watch_trouble unset.
StatusOr<v1::NodeState> LookAtNode(const Layout& layout, const watch::Job& job,
                                   const std::function<bool()>& has_gone);

}  // namespace gpuform::agent
