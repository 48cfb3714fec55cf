// The ports on which a server is meant to listen, and those on which it does.
#pragma once

#include <vector>

#include "common/text.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

struct NamedPort {
  // 0 if the command tells none.
  uint32_t number = 0;
  // It is a known server, which answers a plain GET /health. No other is sent a request: a stray
  // one can crash a job's rendezvous socket.
  bool has_health_check = false;
};

NamedPort PortInCommand(const Strings& arguments);

// Fills in the ports and the health check of the processes in `family`. `expected` serves where
// none of their command lines names a port, as while a start script is still at work.
void ReadPorts(const std::vector<uint32_t>& family, NamedPort expected,
               facts::Subject::Running& running);

}  // namespace gpuform::agent
