// Packages that SGLang and vLLM pull in whatever their own CUDA, and whose CUDA parts serve only
// features that must be asked for.
#pragma once

#include "common/text.h"

namespace gpuform {

inline bool HasOptionalCuda(const std::string& project) {
  return Any(Strings{"cupy-cuda*", "nvidia-cutlass-dsl-libs-*", "torch-memory-saver", "torchao"},
             [&](const std::string& pattern) { return GlobMatches(pattern, project); });
}

}  // namespace gpuform
