// Stops a service for good, with the containers that run for it outside its cgroup.
#pragma once

#include <string>

#include "common/status.h"

namespace gpuform::agent {

// Returns once the unit has stopped. systemd ends only the engine's client, so a container that
// ignores the client's SIGTERM would keep its name, its port and its GPUs, and would answer the
// next run's requests. Such a container is ended as its engine's `stop` would end it.
Status StopServiceAndContainers(const std::string& unit);

}  // namespace gpuform::agent
