// Makes the libcuda.so that `-lcuda` links against, which NVIDIA's wheels lack. A program linked
// with it asks for libcuda.so.1 and so gets the real driver. It needs no compiler on the node.
#pragma once

#include <set>
#include <string>

#include "common/status.h"

namespace gpuform::agent {

// The driver functions that a header declares, under every name that a program may link.
std::set<std::string> DriverFunctions(const std::string& header);

// A shared library for this machine whose functions all return CUDA_ERROR_STUB_LIBRARY.
std::string StubLibrary(const std::string& soname, const std::set<std::string>& functions);

// The stub for the driver API that the headers in `include_folder` declare.
StatusOr<std::string> DriverLinkStub(const std::string& include_folder);

}  // namespace gpuform::agent
