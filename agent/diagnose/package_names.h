// Which package has a missing thing, in this host's terms.
#pragma once

#include "common/components.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// "apt-get install a b", or dnf's.
std::string InstallCommand(const Strings& packages, const facts::Machine& machine);
// The one of two names that this host's distribution uses.
std::string PackageFor(const std::string& deb, const std::string& rpm,
                       const facts::Machine& machine);
// NVIDIA's packages of a component, for a toolkit's X.Y.
Strings ToolkitPackages(const Component& component, const std::string& version, bool rpm);
// "libcurand-dev-13-0": the one with its headers.
std::string DevelopmentPackage(const Component& component, const std::string& version,
                               const facts::Machine& machine);

// A sentence.
std::string HowToGetLibrary(const std::string& soname, const facts::Machine& machine);

}  // namespace gpuform::agent
