#include "agent/host/package_manager.h"

#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {

std::unique_ptr<PackageManager> PackageManager::Detect(const Layout& layout) {
  if (Exists(layout.root + "/var/lib/dpkg/status") && FindProgram("apt-get").ok())
    return Apt(layout);
  if (layout.root.empty() && FindProgram("dnf").ok()) return Dnf();
  return nullptr;
}

}  // namespace gpuform::agent
