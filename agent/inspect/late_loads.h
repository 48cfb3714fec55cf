// Libraries that are opened while a program runs, which no ELF tag shows.
#pragma once

#include "agent/inspect/process_image.h"
#include "agent/inspect/python_environment.h"

namespace gpuform::agent {

// Loads what `import torch` does, and returns each step's result. Empty if there is no torch.
std::vector<Load> ImportTorch(const PythonEnvironment& python, bool all_global,
                              ProcessImage& image);

// Opens what NVRTC and cuDNN open by themselves, for those among the files from index `first` on.
// Returns NVRTC's faults: cuDNN does without most of its parts.
std::vector<LoadFault> OpenCompanions(size_t first, ProcessImage& image);

}  // namespace gpuform::agent
