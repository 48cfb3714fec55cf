// What run-time compilers write, told by their own layouts. A cache's folder is named by a
// variable, and may hold anything else as well, such as a model's weights.
#pragma once

#include "agent/host/file_sorting.h"

namespace gpuform::agent {

// `own` is what FlashInfer, torch, tvm-ffi, Triton, inductor, vLLM or DeepGEMM has written.
StatusOr<SortedFiles> SortJitCache(const std::string& folder);

}  // namespace gpuform::agent
