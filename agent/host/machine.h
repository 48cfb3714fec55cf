// This machine's platform and name, and the files that its processes use.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace gpuform::agent {

// NVIDIA's names for this machine: in manifests, and below a toolkit's targets/.
#if defined(__x86_64__)
inline constexpr char kPlatform[] = "linux-x86_64";
inline constexpr char kTargetFolder[] = "targets/x86_64-linux";
#elif defined(__aarch64__)
inline constexpr char kPlatform[] = "linux-sbsa";
inline constexpr char kTargetFolder[] = "targets/sbsa-linux";
#endif

std::string HostName();

// Names a process for users, as in "process 12 (python3)".
std::string ProcessName(uint64_t pid);
// Whether the process is a probe of any gpuform-agent on this machine, or was started by one. The
// drift watch probes at any time, so such a process must not count as a user of what it loads.
bool BelongsToProbe(uint64_t pid);
// Returns each file that a running process has mapped, with the ProcessName of one such process. A
// container's own file with the same path does not count, and neither does a probe.
std::map<std::string, std::string> MappedFiles();
// The same, plus every path that a process has open, works in, or names in its command or
// variables. Those matter because an interpreter has not yet opened the modules that it will import
// later.
std::map<std::string, std::string> PathsInUse();

}  // namespace gpuform::agent
