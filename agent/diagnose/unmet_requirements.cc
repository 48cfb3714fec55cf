#include "agent/diagnose/unmet_requirements.h"

#include <set>

#include "common/format.h"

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

void AddUnmetOfWheel(const Distribution& package, const PackagesByName& index,
                     const std::set<std::string>& extras, const std::string& python,
                     std::vector<UnmetRequirement>& unmet) {
  for (const Requirement& one : package.requirements) {
    const auto found = index.find(one.name);
    const Distribution* installed = found == index.end() ? nullptr : found->second;
    bool counts = one.extra.empty() || extras.contains(one.extra);
    if (installed == nullptr) {
      // conda and the distributions name and split packages in their own ways.
      counts &= package.has_accurate_record;
    } else if (one.IsMetBy(installed->version)) {
      counts = false;
    } else if (!counts && extras.empty() && installed->IsCudaLibraryWheel()) {
      counts =
          one.NeedsNewerThan(installed->version) && !IsMetUnderAnotherExtra(package, *installed);
    }
    if (counts && one.AppliesTo(python)) unmet.push_back({&package, &one, installed});
  }
}

}  // namespace

std::string UnmetRequirement::Text() const {
  return Format(
      "{} requires {}{}, and {}", requirer->Label(), Wanted(),
      requirement->extra.empty() ? "" : Format(" (for its extra {})", requirement->extra),
      installed == nullptr ? "that is not installed" : installed->Label() + " is installed");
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
