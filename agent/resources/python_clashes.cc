// Finds the wheels of a new environment that share a path.
#include <set>
#include <unordered_map>

#include "agent/resources/python.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The projects in `site` whose RECORD has a path for which another's has a different hash, and the
// others that own such a path.
std::set<std::string> ProjectsThatClash(const std::string& site) {
  struct Owners {
    std::string first_hash;
    Strings projects;
    bool differ = false;
  };
  std::unordered_map<std::string, Owners> owners_of;
  for (const std::string& name : ListFolder(site).value_or(Strings())) {
    if (!name.ends_with(".dist-info")) continue;
    const std::string project = ProjectName(name.substr(0, name.find('-')));
    for (const std::string& line :
         Split(ReadFile(Format("{}/{}/RECORD", site, name)).value_or(""), "\r\n")) {
      // A line is "path,hash,size", and only the path can have a comma.
      const size_t size = line.rfind(',');
      const size_t hash = line.rfind(',', size - 1);
      if (hash == std::string::npos) continue;
      Owners& owners = owners_of[line.substr(0, hash)];
      if (owners.projects.empty()) owners.first_hash = line.substr(hash, size - hash);
      owners.differ |= owners.first_hash != line.substr(hash, size - hash);
      owners.projects.push_back(project);
    }
  }
  std::set<std::string> projects;
  for (const auto& [path, owners] : owners_of) {
    if (owners.differ) projects.insert(owners.projects.begin(), owners.projects.end());
  }
  return projects;
}

}  // namespace

std::vector<const v1::Wheel*> WheelsThatClash(const v1::Python& spec, const std::string& site) {
  const std::set<std::string> projects = ProjectsThatClash(site);
  std::string cuda = spec.cuda();
  std::vector<const v1::Wheel*> wheels;
  for (const v1::Wheel& wheel : spec.wheels()) {
    if (cuda.empty() && wheel.name() == "torch") cuda = wheel.cuda();
    if (projects.contains(wheel.name())) wheels.push_back(&wheel);
  }
  const uint32_t major = Version::Of(cuda)[0];
  std::ranges::sort(wheels, {}, [&](const v1::Wheel* wheel) {
    const bool is_own =
        Version::Of(wheel->cuda())[0] == major || wheel->name().ends_with(Format("-cu{}", major));
    return std::pair(major != 0 && is_own, wheel->name());
  });
  return wheels;
}

}  // namespace gpuform::agent
