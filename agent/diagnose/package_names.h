// Names the OS package or wheel that has a missing file, for the fixes of findings. Pure.
#pragma once

#include "common/components.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// Returns "apt-get install a b", or the same for dnf.
std::string InstallCommand(const Strings& packages, const facts::Machine& machine);
// The one of two names that this host's distribution uses.
std::string PackageFor(const std::string& deb, const std::string& rpm,
                       const facts::Machine& machine);
// NVIDIA's deb or rpm packages of a component, for a toolkit's X.Y.
Strings ToolkitPackages(const Component& component, const std::string& version, bool rpm);
// The one of those that has the headers, such as "libcurand-dev-13-0".
std::string DevelopmentPackage(const Component& component, const std::string& version,
                               const facts::Machine& machine);

// The same text for libraries that are installed together, such as Abseil's or FFmpeg's.
std::string ProjectOfLibrary(const std::string& soname);

// A command or a sentence that says how to install the library. `cuda_major` is that of whatever
// needs it, or 0: the sonames of cuFFT and others do not show which CUDA they belong to.
std::string HowToGetLibrary(const std::string& soname, uint32_t cuda_major,
                            const facts::Machine& machine);

}  // namespace gpuform::agent
