// The driver's modules in the running kernel. A name has underscores, as in /sys/module.
#pragma once

#include <array>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

inline constexpr char kNouveau[] = "nouveau";
// NVLSM reaches the NVSwitches through it, and nothing loads it by itself.
inline constexpr char kNvlsmModule[] = "ib_umad";
// The modules that CUDA opens.
inline constexpr std::array<const char*, 2> kCudaModules = {"nvidia", "nvidia_uvm"};

bool IsModuleLoaded(const Layout& layout, const std::string& module);

// The core module and all that use it, NVIDIA's or not, each after those that it needs. Empty if
// the core module is not loaded.
Strings LoadedDriverModules(const Layout& layout);

// Whether something other than a module holds `module`, such as an open device or the console.
bool IsModuleInUse(const Layout& layout, const std::string& module);

// Unloads them all. Those that CUDA opens are tried again for some seconds while they are busy,
// since a probe may have them, or a process may still be ending.
Status UnloadDriverModules(const Layout& layout);

// Loads those that are not loaded, in order. An error has the id driver.start.
Status LoadModules(const Layout& layout, const Strings& modules);

}  // namespace gpuform::agent
