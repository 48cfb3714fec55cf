// Finds out which NVIDIA module an initramfs holds. A boot loads that one before it sees the
// disk's.
#pragma once

#include <string>
#include <string_view>

namespace gpuform::agent {

// Whether `path` names the driver's core module, compressed or not, by any distribution's name.
bool IsNvidiaModule(std::string_view path);

// The version of that module in the initramfs whose bytes are `image`. Empty if it has none, or if
// the image cannot be read.
std::string NvidiaModuleInInitramfs(std::string_view image);

}  // namespace gpuform::agent
