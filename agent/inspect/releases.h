// Reads the release of a CUDA program, header or library from the file, without running it. Each
// function returns an empty result if the file does not state one.
#pragma once

#include <string>

#include "common/version.h"

namespace gpuform::agent {

// "13.0.88", from the text inside one of NVIDIA's programs.
std::string ReleaseInProgram(const std::string& path);
// "13.0", from a macro such as CUDA_VERSION.
std::string ReleaseInHeader(const std::string& path, std::string_view macro);
// "580.65.06" for libcuda.so.580.65.06, if the name has at least `fields` numbers.
std::string ReleaseInName(const std::string& path, size_t fields);

// 2.4.1 for a Python package's 2.4.1.post100 or 2.4.1+cu124.
Version ReleaseOfPackage(const std::string& version);

// The number that follows `words` in a file, or 0.
uint32_t NumberAfter(const std::string& path, std::string_view words);

}  // namespace gpuform::agent
