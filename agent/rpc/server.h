// The two ways to serve the engine. Both let a running change end before they return.
#pragma once

#include <string>

#include "agent/drift/watch_options.h"
#include "agent/engine/engine.h"
#include "common/status.h"

namespace gpuform::agent {

// Listens with mutual TLS, and in no other way, until SIGTERM or SIGINT. Call before any thread
// is started. Meanwhile it watches the node for drift.
Status ServeTls(const Engine& engine, const std::string& address, const std::string& tls_folder,
                const WatchOptions& watching);

// Serves one connection on standard input and output, until its end.
Status ServeStdio(const Engine& engine);

}  // namespace gpuform::agent
