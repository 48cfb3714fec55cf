#include "agent/driver/packager.h"

namespace gpuform::agent {

const DriverPackage* FindPackage(const stored::DriverSet& set, const std::string& name) {
  const auto found = std::ranges::find(set.packages(), name, &DriverPackage::name);
  return found == set.packages().end() ? nullptr : &*found;
}

std::map<std::string, std::string> InstalledPackages::Versions() const {
  std::map<std::string, std::string> versions;
  for (const auto& [name, package] : whole) versions[name] = package.version();
  return versions;
}

Strings FilesWithOtherDigests(const std::string& report) {
  Strings files;
  // "S.5....T.  c /etc/file": each of the first nine characters stands for one test.
  for (const std::string& line : Split(report, "\n")) {
    if (const size_t path = line.find(" /");
        path != std::string::npos && path > 2 && line[2] == '5')
      files.push_back(line.substr(path + 1));
  }
  return files;
}

std::unique_ptr<DriverPackager> DriverPackager::Detect(const Layout& layout) {
  if (!layout.root.empty() && layout.root != "/") return nullptr;
  const auto manager = PackageManager::Detect(layout);
  if (!manager) return nullptr;
  return manager->name() == "dnf" ? MakeDnfPackager() : MakeAptPackager(layout);
}

}  // namespace gpuform::agent
