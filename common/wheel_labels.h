// What a Python package says of its own CUDA, in the same words whether it is a wheel on an index
// or installed on a node. Each answer is "12.8", "12", or "" if it does not say.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpuform {

// From 2.9.1+cu128, or 2.8.3+cu12torch2.8.
std::string CudaInVersion(std::string_view version);
// From nvidia-nccl-cu12, jax-cuda12-plugin or cupy-cuda12x.
std::string CudaInName(const std::string& project);

// The text that a file such as torch/version.py assigns to `name`: "" for None, and unset if it
// assigns neither.
std::optional<std::string> AssignedText(std::string_view source, std::string_view name);

}  // namespace gpuform
