#include "agent/host/package_manager.h"

#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {

std::unique_ptr<PackageManager> PackageManager::Detect(const Layout& layout) {
  if (Exists(layout.root + "/var/lib/dpkg/status") && FindProgram("apt-get").ok())
    return MakeAptManager(layout);
  if (layout.root.empty() && FindProgram("dnf").ok()) return MakeDnfManager();
  return nullptr;
}

}  // namespace gpuform::agent
