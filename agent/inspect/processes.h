// Running processes, from /proc. What this user may not read is left empty.
#pragma once

#include <optional>
#include <vector>

#include "agent/inspect/ports.h"
#include "agent/inspect/settings.h"

namespace gpuform::agent {

struct RunningProcess {
  uint32_t pid = 0;
  uint32_t parent = 0;
  std::string program;
  // The system service that it belongs to, if any.
  std::string unit;
  // It has the driver loaded, or one of CUDA's libraries.
  bool uses_cuda = false;
  // Its memory map may not be read.
  bool hidden = false;
};

std::vector<RunningProcess> ListProcesses();
// As RunningProcess::unit.
std::string UnitOfProcess(uint32_t pid);

// The process as a subject: its user, variables, Python environment and what it has loaded.
// `family` are the processes whose libraries and ports count as its own, itself included.
facts::Subject ReadProcess(uint32_t pid, const std::vector<uint32_t>& family,
                           NamedPort expected = {});

// In clock ticks since the boot, which tells it from a later process with its number. 0 once it has
// ended.
uint64_t StartTimeOf(uint32_t pid);
// Its program and libraries, and its Python interpreter as that was named.
Strings FilesRunBy(uint32_t pid);

// Those of `locks` that a process has open, or in whose folder one works.
Strings HeldLocks(const Strings& locks);

}  // namespace gpuform::agent
