#include "agent/inspect/header_bridges.h"

#include "agent/host/file_system.h"
#include "agent/inspect/existing_toolkit.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {

Status FindBridges(facts::Toolkit& toolkit) {
  std::map<std::string, facts::Toolkit::Bridge> bridges;
  const std::string include =
      RealPath(toolkit.path() + "/" + toolkit.include_folder()).value_or("");
  if (include.empty()) return OkStatus();
  RETURN_IF_ERROR(Walk(include, [&](const std::string& name, const struct stat& info) {
    const std::string link = include + "/" + name;
    const auto target = S_ISLNK(info.st_mode) ? ReadLink(link) : std::nullopt;
    if (!target) return true;
    const auto real = RealPath(link);
    const bool is_addition = IsWithin(*target, Layout().Trees());
    if (real && (IsWithin(*real, toolkit.real()) || is_addition)) return true;
    if (!real && ComponentWithHeader(name) == nullptr && !name.starts_with("cu")) return true;
    const std::string place =
        target->starts_with('/') ? *target : real.value_or(Parent(link) + "/" + *target);
    std::string donor = place.ends_with("/" + name)
                            ? place.substr(0, place.size() - name.size() - 1)
                            : Parent(place);
    if (BaseName(donor) == "include") donor = Parent(donor);
    if (BaseName(Parent(donor)) == "targets") donor = Parent(Parent(donor));
    facts::Toolkit::Bridge& bridge = bridges[donor];
    bridge.add_headers(name);
    if (!real) bridge.add_dangling(name);
    return true;
  }));
  for (auto& [donor, bridge] : bridges) {
    bridge.set_donor(donor);
    const auto lender =
        donor == "/usr" ? NotFound("") : ReadExistingToolkit(donor, [](auto&) { return false; });
    if (lender.ok())
      bridge.set_donor_release(lender->release.empty() ? lender->version : lender->release);
    *toolkit.add_bridges() = bridge;
  }
  return OkStatus();
}

}  // namespace gpuform::agent
