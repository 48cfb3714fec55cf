// Python packages whose CUDA release need not match their environment's. SGLang and vLLM depend on
// them whichever CUDA they use themselves, and only opt-in features load their CUDA code.
#pragma once

#include "common/text.h"

namespace gpuform {

// `project` is a name as ProjectName returns it.
inline bool HasOptionalCuda(const std::string& project) {
  return Any(Strings{"cupy-cuda*", "nvidia-cutlass-dsl-libs-*", "torch-memory-saver", "torchao"},
             [&](const std::string& pattern) { return GlobMatches(pattern, project); });
}

}  // namespace gpuform
