#include "agent/inspect/header_bridges.h"

#include "agent/host/file_system.h"
#include "agent/inspect/existing_toolkit.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The toolkit that holds the file `target`, which a link calls `header` below include/.
std::string DonorOf(const std::string& target, const std::string& header) {
  std::string donor = target.ends_with("/" + header)
                          ? target.substr(0, target.size() - header.size() - 1)
                          : Parent(target);
  if (BaseName(donor) == "include") donor = Parent(donor);
  if (BaseName(Parent(donor)) == "targets") donor = Parent(Parent(donor));
  return donor;
}

}  // namespace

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
    // A link into gpuform's own trees is a component that it added, not a bridge.
    const bool is_addition = IsWithin(*target, Layout().Trees());
    if (real && (IsWithin(*real, toolkit.real()) || is_addition)) return true;
    // A dangling link counts only if it looks like one of CUDA's headers.
    if (!real && ComponentWithHeader(name) == nullptr && !name.starts_with("cu")) return true;
    const std::string absolute_target =
        target->starts_with('/') ? *target : real.value_or(Parent(link) + "/" + *target);
    facts::Toolkit::Bridge& bridge = bridges[DonorOf(absolute_target, name)];
    bridge.add_headers(name);
    if (!real) bridge.add_dangling(name);
    return true;
  }));
  for (auto& [donor, bridge] : bridges) {
    bridge.set_donor(donor);
    const auto donor_toolkit =
        donor == "/usr" ? NotFound("") : ReadExistingToolkit(donor, [](auto&) { return false; });
    if (donor_toolkit.ok())
      bridge.set_donor_release(donor_toolkit->release.empty() ? donor_toolkit->version
                                                              : donor_toolkit->release);
    *toolkit.add_bridges() = bridge;
  }
  return OkStatus();
}

}  // namespace gpuform::agent
