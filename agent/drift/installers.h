// Whether an installer is at work. One pauses between its writes, so quiet alone does not show that
// it has ended.
#pragma once

#include "agent/host/layout.h"

namespace gpuform::agent {

// apt, dpkg or dnf.
bool PackageManagerRuns(const Layout& layout);

// pip, uv or conda, outside any container. Which environment it works on is not known.
bool PythonInstallerRuns();

}  // namespace gpuform::agent
