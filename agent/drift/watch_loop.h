// Decides when the node is scanned and when it is repaired.
//
// A write starts a quick scan, which compares files and reports drift at once. When the writes have
// stopped, a full scan diagnoses the drift, and automatic repair may follow. Each runs in a child
// process. Both scans use agent/verifying/status.h, so the watch and `gpuform status` agree.
#pragma once

#include <functional>
#include <stop_token>

#include "agent/drift/watch_options.h"
#include "agent/host/layout.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::agent {

// Runs until `stop` is requested, and then waits for a running repair. It calls `publish` whenever
// the node's state may have changed, so the same state can come twice.
void RunWatchLoop(const Layout& layout, const WatchOptions& options, const std::stop_token& stop,
                  const std::function<void(v1::NodeState)>& publish);

}  // namespace gpuform::agent
