#include "agent/host/reserved_paths.h"

#include "agent/host/safe_path.h"
#include "common/folder.h"

namespace gpuform::agent {

Strings ReservedPaths(const Layout& layout) {
  const std::string settings = layout.etc + "/gpuform";
  const std::string unit = layout.etc + "/systemd/system/gpuform-agent.service";
  Strings places;
  for (const std::string& path : {settings, settings + "/policy.yaml", settings + "/tls",
                                  layout.state, layout.store, unit, unit + ".d"}) {
    // If the path is a link, reserve both the link and its target.
    AddOnce(places, ResolveParentSafely(path).value_or(path));
    AddOnce(places, RealPath(path).value_or(path));
  }
  return places;
}

std::string FindOverlap(const Strings& places, const std::string& place) {
  for (const std::string& own : places) {
    if (IsWithin(place, own) || IsWithin(own, place)) return own;
  }
  return "";
}

}  // namespace gpuform::agent
