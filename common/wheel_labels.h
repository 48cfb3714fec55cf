// Reads which CUDA release a Python package says it was built for. The controller uses these on
// wheels in an index and the agent on installed packages, so the two agree.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpuform {

// Returns "12.8" for 2.9.1+cu128, "12" for 2.8.3+cu12torch2.8, and "" if the version does not say.
std::string CudaInVersion(std::string_view version);
// Returns "12" for nvidia-nccl-cu12, jax-cuda12-plugin or cupy-cuda12x, and "" for other names.
std::string CudaInName(const std::string& project);

// Returns the string literal that Python source, such as torch/version.py, assigns to `name`. "" if
// it assigns None, and nothing if it assigns neither.
std::optional<std::string> AssignedPythonString(std::string_view source, std::string_view name);

}  // namespace gpuform
