// Models the libraries that torch, NVRTC and cuDNN open with dlopen, which no ELF tag shows.
#pragma once

#include "agent/inspect/process_image.h"
#include "agent/inspect/python_environment.h"

namespace gpuform::agent {

inline constexpr char kOptionalCudnnEngine[] = "libcudnn_engines_tensor_ir.so.9";

// Loads into `image` what `import torch` would, and returns each dlopen's result. Empty if torch is
// not installed. With `all_global`, torch's own libraries are opened with RTLD_GLOBAL.
std::vector<Load> ImportTorch(const PythonEnvironment& python, bool all_global,
                              ProcessImage& image);

// For each NVRTC or cuDNN among the image's files from index `first` on, opens the libraries that
// it would. Returns the faults of NVRTC's builtins, and of the parts that cuDNN cannot do without.
std::vector<LoadFault> OpenRuntimeDependencies(size_t first, ProcessImage& image);

}  // namespace gpuform::agent
