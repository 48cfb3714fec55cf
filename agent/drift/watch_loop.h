// Decides when the node is looked at, and when it is repaired.
//
// A write brings a glance, which compares files and tells of drift at once. When the writes have
// stopped, an examination diagnoses it. Both run in children, and both are the engine's own status.
#pragma once

#include <functional>
#include <stop_token>

#include "agent/drift/watch_options.h"
#include "agent/host/layout.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::agent {

// Returns once `stop` is requested and no repair runs. `publish` may get the same state twice.
void RunWatchLoop(const Layout& layout, const WatchOptions& options, const std::stop_token& stop,
                  const std::function<void(v1::NodeState)>& publish);

}  // namespace gpuform::agent
