// Finds the port that a server's command line names, and the ports on which it really listens.
#pragma once

#include <vector>

#include "common/text.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// What a command line says about its port.
struct NamedPort {
  // 0 if the command does not reveal it.
  uint32_t number = 0;
  // The command starts a known server, which answers a plain GET /health. No other program is sent
  // a request, since a stray one can crash a job's rendezvous socket.
  bool has_health_check = false;
};

// Reads --port, or else assumes SGLang's or vLLM's default.
NamedPort PortInCommand(const Strings& arguments);
// The same for the first of these processes whose command line names a port.
NamedPort PortInProcesses(const std::vector<uint32_t>& pids);

// Fills in `running` with the ports and the health URL of the processes `pids`. `expected` is used
// if none of their command lines names a port, as while a start script is still running.
void ReadPorts(const std::vector<uint32_t>& pids, NamedPort expected,
               facts::Subject::Running& running);

}  // namespace gpuform::agent
