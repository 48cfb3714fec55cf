// Builds the NodeState that callers get, from a scan and the node's drift history.
#pragma once

#include <functional>

#include "agent/drift/drift_history.h"
#include "agent/host/layout.h"
#include "common/status.h"

namespace gpuform::agent {

// Adds the events, the hold and `repair_trouble`. If the history could not be read, that is the
// trouble.
void AddDriftHistory(const StatusOr<DriftHistory>& history, v1::NodeState& state);

// A state is sent to those who watch the node when this changes. It leaves out only what differs
// from scan to scan on a node that has not changed, so a GPU's new counter or Xid is sent too.
std::string DigestOfState(v1::NodeState state);

// The file that the daemon keeps locked, so that other processes can tell that it runs.
std::string DaemonLockFile(const Layout& layout);
// The `watch_trouble` for a process other than the daemon to report. Empty if a daemon runs, or if
// the node has no stack to watch.
std::string MissingDaemonWarning(const Layout& layout, const v1::Report& report);

// Runs a scan and waits for it, or until `is_cancelled` returns true. The state that it returns
// has the history, but no `watch_trouble`.
StatusOr<v1::NodeState> ScanNodeInChild(const Layout& layout, const watch::Job& job,
                                        const std::function<bool()>& is_cancelled);

}  // namespace gpuform::agent
