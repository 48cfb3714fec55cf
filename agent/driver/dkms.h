// Has DKMS build the driver's modules, and keeps what it has built, so that no compiler runs while
// the services are stopped.
#pragma once

#include <vector>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// A build in DKMS's tree, which has no blob yet.
struct DkmsBuild {
  stored::DriverSet::Build record;
  // Its files and folders.
  Strings paths;
};
std::vector<DkmsBuild> FindDkmsBuilds(const Layout& layout, const std::string& version);

// Makes DKMS skip the build that a package's script asks for, if the set has builds to put in its
// place. AllowDkmsBuilds ends that. Both are safe to repeat.
Status SkipDkmsBuilds(const Layout& layout, const stored::DriverSet& set);
Status AllowDkmsBuilds(const Layout& layout, const stored::DriverSet& set);

// Installs the set's modules for each of `kernels` that lacks them, from its builds or else by
// compiling. It does nothing for modules that come compiled. An error has the id driver.build.
Status InstallDkmsModules(const Layout& layout, const stored::DriverSet& set,
                          const Strings& kernels);

// The error for a failed build of that version, with the compiler's first complaints. OK if DKMS's
// log shows none.
Status ReadDkmsFailure(const Layout& layout, const std::string& version);

}  // namespace gpuform::agent
