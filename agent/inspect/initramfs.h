// Finds out which NVIDIA module an initramfs holds. A boot loads that one before it sees the
// disk's.
#pragma once

#include <string>
#include <string_view>

namespace gpuform::agent {

// Whether `path` names the driver's core module, compressed or not, by any distribution's name.
bool IsNvidiaModule(std::string_view path);

struct GpuModulesInInitramfs {
  // The version of that module. Empty if there is none.
  std::string nvidia;
  // Not known for sure once `nvidia` is set.
  bool has_nouveau = false;
};

// Reads the initramfs whose bytes are `image`, as far as it can be read.
GpuModulesInInitramfs ReadGpuModules(std::string_view image);

}  // namespace gpuform::agent
