// What this machine is called, and what runs on it.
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

// "process 12 (python3)".
std::string ProcessName(uint64_t pid);
// Each file that a running process maps, with one such process in words.
// A container's own file of the same name does not count.
std::map<std::string, std::string> MappedFiles();
// Those, and every path that a process has open, works in, or names in its command or variables.
// An interpreter maps and holds none of the modules that it has yet to import.
std::map<std::string, std::string> PathsInUse();

}  // namespace gpuform::agent
