// Feeds systemd's watchdog for as long as the daemon takes connections, so that systemd restarts
// one that hangs.
#pragma once

#include <csignal>
#include <string>

#include "agent/host/layout.h"
#include "common/systemd_notifier.h"

namespace gpuform::agent {

// Returns when one of `signals`, which must be blocked, arrives. Until then it feeds the watchdog
// while the server at `address` answers, and also during a change, which a restart would interrupt.
void FeedWatchdogUntil(const sigset_t& signals, SystemdNotifier& supervisor,
                       const std::string& address, const Layout& layout);

}  // namespace gpuform::agent
