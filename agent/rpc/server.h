// The two ways to run the agent's gRPC services: as the daemon, and for one SSH or --local
// connection. Both let a running change finish before they return.
#pragma once

#include <string>

#include "agent/drift/watch_options.h"
#include "agent/engine/engine.h"
#include "common/status.h"

namespace gpuform::agent {

// Undoes any interrupted change, and then serves with mutual TLS and watches for drift until
// SIGTERM or SIGINT. Call it before any thread is started. An error means that it could not start.
Status ServeTls(const Engine& engine, const std::string& address, const std::string& tls_folder,
                const WatchOptions& watch_options);

// Serves one connection on standard input and output until the input ends. It checks no role.
Status ServeStdio(const Engine& engine);

}  // namespace gpuform::agent
