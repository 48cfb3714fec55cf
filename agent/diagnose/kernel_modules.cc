#include "agent/diagnose/kernel_modules.h"

#include "common/cuda_releases.h"
#include "common/format.h"
#include "common/text.h"

namespace gpuform::agent {

std::optional<std::string> FindKernelModuleFault(const probe::Gpus& gpus,
                                                 const std::vector<uint32_t>& other_capabilities) {
  std::vector<uint32_t> capabilities = other_capabilities;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) capabilities.push_back(gpu.capability());
  const bool has_blackwell = Any(capabilities, [](uint32_t one) { return one >= kFirstBlackwell; });
  if (!has_blackwell || !gpus.proprietary_modules()) return std::nullopt;
  return Format(
      "driver {} has the proprietary kernel modules, and Blackwell works only with the open ones",
      gpus.driver());
}

}  // namespace gpuform::agent
