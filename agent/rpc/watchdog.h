// Vouches to systemd for a daemon that still takes connections.
#pragma once

#include <csignal>
#include <string>

#include "agent/host/layout.h"
#include "common/supervisor.h"

namespace gpuform::agent {

// Returns when one of the blocked `signals` comes. Until then it beats while the server at
// `address` answers, and also while a change runs, which a restart would cut short.
void BeatUntil(const sigset_t& signals, Supervisor& supervisor, const std::string& address,
               const Layout& layout);

}  // namespace gpuform::agent
