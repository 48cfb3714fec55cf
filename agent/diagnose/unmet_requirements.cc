#include "agent/diagnose/unmet_requirements.h"

#include <set>

#include "common/format.h"
#include "common/gpu_packages.h"

namespace gpuform::agent {
namespace {

using PackagesByName = std::map<std::string, const Distribution*>;
using ExtrasByPackage = std::map<std::string, std::set<std::string>>;

// The first of each name, which is the one that Python finds.
PackagesByName IndexByName(const std::vector<Distribution>& packages) {
  PackagesByName index;
  for (const Distribution& package : packages) index.emplace(package.name, &package);
  return index;
}

ExtrasByPackage ExtrasAskedFor(const PythonEnvironment& python) {
  ExtrasByPackage extras;
  for (const Distribution& package : python.distributions) {
    for (const Requirement& one : package.requirements) {
      if (!one.extras.empty() && one.extra.empty() && one.AppliesTo(python.location.version))
        extras[one.name].insert(one.extras.begin(), one.extras.end());
    }
  }
  return extras;
}

// A package can list one dependency under several extras, of which only one need be in use.
bool IsMetUnderAnotherExtra(const Distribution& package, const Distribution& installed) {
  return Any(package.requirements, [&](const Requirement& one) {
    return one.name == installed.name && !one.extra.empty() && one.IsMetBy(installed.version);
  });
}

// NVIDIA holds a project's name with an empty release 0.0.x, which an installer falls back on.
bool IsPlaceholder(const Distribution& package) {
  return package.name.starts_with("nvidia-") && package.version.starts_with("0.0.");
}

// cuDNN and NCCL have one soname for every CUDA major, so nvidia-cudnn-cu13 is loaded in the place
// of nvidia-cudnn-cu12 with no complaint. Null if `package` has no such wheel in the place of
// `name`.
const Distribution* SubstituteFor(const std::string& name, const Distribution& package,
                                  const PackagesByName& index) {
  if (!GlobMatches("nvidia-*-cu[0-9][0-9]", name)) return nullptr;
  const std::string pattern = name.substr(0, name.size() - 2) + "[0-9][0-9]";
  for (const auto& [other, installed] : index) {
    if (GlobMatches(pattern, other) && !package.Requires(other)) return installed;
  }
  return nullptr;
}

void AddUnmetOfWheel(const Distribution& package, const PackagesByName& index,
                     const std::set<std::string>& extras, const std::string& python,
                     std::vector<UnmetRequirement>& unmet) {
  for (const Requirement& one : package.requirements) {
    const auto found = index.find(one.name);
    const Distribution* installed = found == index.end() ? nullptr : found->second;
    const Distribution* substitute =
        installed == nullptr ? SubstituteFor(one.name, package, index) : nullptr;
    bool counts = one.extra.empty() || extras.contains(one.extra) || substitute != nullptr;
    if (installed == nullptr) {
      // conda and the distributions name and split packages in their own ways.
      counts &= package.has_accurate_record;
    } else if (one.IsMetBy(installed->version)) {
      counts = false;
    } else if (!counts && extras.empty() && FindGpuPackage(package.name) != nullptr &&
               (installed->IsCudaLibraryWheel() || IsPlaceholder(*installed))) {
      counts =
          one.NeedsNewerThan(installed->version) && !IsMetUnderAnotherExtra(package, *installed);
    }
    if (counts && one.AppliesTo(python)) unmet.push_back({&package, &one, installed, substitute});
  }
}

}  // namespace

std::string UnmetRequirement::Text() const {
  std::string state = "that is not installed";
  if (installed != nullptr) state = installed->Label() + " is installed";
  if (substitute != nullptr) state = substitute->Label() + ", for another CUDA, is in its place";
  return Format("{} requires {}{}, and {}", requirer->Label(), Wanted(),
                requirement->extra.empty() ? "" : Format(" (for its extra {})", requirement->extra),
                state);
}

std::vector<UnmetRequirement> FindUnmetRequirements(const PythonEnvironment& python) {
  std::vector<UnmetRequirement> unmet;
  const PackagesByName wheels = IndexByName(python.distributions);
  ExtrasByPackage extras = ExtrasAskedFor(python);
  for (const auto& [name, package] : wheels)
    AddUnmetOfWheel(*package, wheels, extras[name], python.location.version, unmet);

  const PackagesByName records = IndexByName(python.conda_packages);
  for (const Distribution& package : python.conda_packages) {
    for (const Requirement& one : package.requirements) {
      const auto found = records.find(one.name);
      const Distribution* installed = found == records.end() ? nullptr : found->second;
      // pip may have put a wheel in the place of conda's package.
      const bool is_met =
          installed == nullptr ? wheels.contains(one.name) : one.IsMetBy(installed->version);
      if (!is_met) unmet.push_back({&package, &one, installed});
    }
  }
  return unmet;
}

}  // namespace gpuform::agent
