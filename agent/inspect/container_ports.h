// Gives a unit the ports of its container, as the host sees them. A published port is often only a
// rule of the firewall, so it is the container's own sockets that show whether it is open.
#pragma once

#include <vector>

#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// Sets the port that the unit is to listen on. If `pids` run in the container, it also replaces the
// subject's `running`.
void AddContainerPorts(const facts::Container& container, const std::vector<uint32_t>& pids,
                       facts::Subject& subject);

}  // namespace gpuform::agent
