// Tells whether an installer is running. Installers pause between their writes, for example to
// download, so a quiet moment alone does not show that one has finished.
#pragma once

#include "agent/host/layout.h"

namespace gpuform::agent {

// Whether apt, dpkg or dnf holds its lock.
bool PackageManagerRuns(const Layout& layout);

// Whether pip, uv, conda or the like is changing packages, in any environment outside a container.
bool PythonInstallerRuns();

}  // namespace gpuform::agent
