// The kernels that a driver must serve, and NVIDIA's modules in them as the disk has them.
#pragma once

#include <array>
#include <functional>
#include <map>

#include "agent/host/layout.h"
#include "agent/inspect/initramfs.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// The driver's modules, each after those that it needs.
inline constexpr std::array<std::string_view, 5> kNvidiaModules = {
    "nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm", "nvidia_peermem"};

// The running kernel, and then the newest one if that is another: the next boot starts it.
Strings KernelsToServe(const Layout& layout);

bool HasKernelHeaders(const Layout& layout, const std::string& kernel);

// The files of NVIDIA's modules that modprobe knows for a kernel, by the name that each has once it
// is loaded, such as nvidia_uvm.
std::map<std::string, std::string> NvidiaModuleFiles(const Layout& layout,
                                                     const std::string& kernel);

bool IsNvidiaModuleFile(const std::string& path);
bool IsKnownToModprobe(const Layout& layout, const std::string& kernel, const std::string& module);

// A field of a module's file, as modinfo prints it. Empty if it has none or cannot be read.
std::string ModuleField(const Layout& layout, const std::string& file, const std::string& field);

// The version of the core module for a kernel. Empty if it has none.
std::string ModuleVersionOnDisk(const Layout& layout, const std::string& kernel);

// Rebuilds a kernel's initramfs if `is_stale` holds of the modules in it.
Status RefreshInitramfs(const Layout& layout, const std::string& kernel,
                        const std::function<bool(const GpuModulesInInitramfs&)>& is_stale);

// Refuses if /boot has no room for a second copy of each initramfs, which a rebuild needs.
Status CheckRoomForInitramfs(const Layout& layout, const Strings& kernels);

}  // namespace gpuform::agent
