// Reads running processes from /proc. Fields that this user may not read are left empty.
#pragma once

#include <optional>
#include <vector>

#include "agent/inspect/ports.h"
#include "agent/inspect/settings.h"

namespace gpuform::agent {

// The few facts that are cheap enough to read for every process.
struct RunningProcess {
  uint32_t pid = 0;
  uint32_t parent = 0;
  std::string program;
  // The kernel's short name for it, which any user may read.
  std::string name;
  // The system service that it belongs to, if any.
  std::string unit;
  // It has the driver loaded, or one of CUDA's libraries.
  bool uses_cuda = false;
  // This user may not read its memory map, so `uses_cuda` is unknown.
  bool hidden = false;
  uint32_t uid = 0;
};

// Every process but kernel threads, zombies and gpuform's own probes, sorted by pid.
std::vector<RunningProcess> ListProcesses();
// The system service that `pid` belongs to, or "". A process in a container of Podman belongs to
// the service that has its conmon. One of Docker's belongs to none: see container_survey.h.
std::string UnitOfProcess(uint32_t pid);
Strings CommandLineOf(uint32_t pid);
// Such as "mnt:[4026531841]". Empty if it may not be read.
std::string MountNamespaceOf(uint32_t pid);

// Describes a process for the doctor: its user, variables, Python environment and libraries. The
// libraries and ports of all of `pids`, which includes `pid`, count as its own.
facts::Subject ReadProcess(uint32_t pid, const std::vector<uint32_t>& pids,
                           NamedPort expected = {});

// When `pid` started, in clock ticks since boot, which distinguishes it from a later process with
// the same number. 0 if it has ended.
uint64_t StartTimeOf(uint32_t pid);
// The process's program and libraries, and its Python interpreter with links unresolved.
Strings FilesLoadedBy(uint32_t pid);

// Those of the lock files `locks` that a process has open, or whose folder is one's working
// directory.
Strings HeldLocks(const Strings& locks);

}  // namespace gpuform::agent
