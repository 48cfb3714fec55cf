#include "controller/sources/broken_requirements.h"

#include "common/python_requirement.h"

namespace gpuform::controller {
namespace {

StatusOr<std::vector<Requirement>> ReadRequiresDist(Wheel file, const WheelArchive::Policy& policy,
                                                    const Cache& cache) {
  constexpr std::string_view kField = "Requires-Dist:";
  ASSIGN_OR_RETURN(const WheelArchive archive, WheelArchive::Open(file, policy, cache));
  std::vector<Requirement> requirements;
  for (const WheelArchive::Member& member : archive.members()) {
    // A wheel may hold the metadata of packages that it has vendored, further down.
    if (!member.name.ends_with(".dist-info/METADATA") || Split(member.name, "/").size() != 2)
      continue;
    ASSIGN_OR_RETURN(const std::string text, archive.Text(member));
    for (const std::string& line : Split(text.substr(0, text.find("\n\n")), "\r\n")) {
      if (line.starts_with(kField))
        requirements.push_back(Requirement::FromMetadata(Trim(line.substr(kField.size()))));
    }
  }
  return requirements;
}

// The requirement of `forced` that its version does not meet, or null. Which extras are in use is
// not known, so one under an extra counts only if `is_needed` and no other extra's is met.
const Requirement* FindUnmet(const std::vector<Requirement>& requirements,
                             const lock::Wheel& forced, bool is_needed, const WheelTarget& target) {
  const Requirement* under_extra = nullptr;
  for (const Requirement& one : requirements) {
    if (one.name != forced.name() ||
        MarkerHolds(one.marker, {target.python, target.machine(), one.extra}) != true)
      continue;
    const bool is_met = one.IsMetBy(forced.version());
    if (!is_met && one.extra.empty()) return &one;
    is_needed &= !is_met;
    under_extra = &one;
  }
  return is_needed ? under_extra : nullptr;
}

}  // namespace

StatusOr<Strings> FindBrokenRequirements(const std::vector<ResolvedPackage>& packages,
                                         const PythonSpec& spec, const WheelTarget& target,
                                         const WheelArchive::Policy& policy, const Cache& cache) {
  const auto is_overridden = [&](const ResolvedPackage& one) {
    return Any(spec.overrides, [&](auto& line) { return line.name == one.pin.name(); });
  };
  Strings broken;
  for (const ResolvedPackage& requirer : packages) {
    // uv says who needs each package that it resolved. A project does not.
    std::vector<const ResolvedPackage*> suspects;
    for (const ResolvedPackage& one : packages) {
      const bool may_need = requirer.from_project || Contains(one.pin.via(), requirer.pin.name());
      if (is_overridden(one) ? may_need : one.from_project && !requirer.from_project)
        suspects.push_back(&one);
    }
    if (suspects.empty()) continue;
    ASSIGN_OR_RETURN(const auto requirements, ReadRequiresDist(requirer.file, policy, cache));
    for (const ResolvedPackage* forced : suspects) {
      const lock::Wheel& pin = forced->pin;
      const Requirement* unmet =
          FindUnmet(requirements, pin, Contains(pin.via(), requirer.pin.name()), target);
      if (unmet == nullptr) continue;
      broken.push_back(
          Printable(Format("{} {} requires {}{}, and {} makes it {}", requirer.pin.name(),
                           requirer.pin.version(), pin.name(), unmet->specifier,
                           forced->from_project ? "the project" : "`overrides`", pin.version())));
    }
  }
  return broken;
}

}  // namespace gpuform::controller
