#include "controller/sources/toolkit_pins.h"

#include "common/text.h"

namespace gpuform::controller {

std::vector<ToolkitPin> ReadToolkitPins(const std::string& metadata) {
  std::vector<ToolkitPin> pins;
  for (const std::string& line : Split(metadata, "\r\n")) {
    if (!line.starts_with("Requires-Dist:")) continue;
    const std::string wanted = Join(Split(line.substr(14, line.find(';') - 14), " ()"), "");
    // A range, as for nvJitLink, starts at the release's own version.
    const size_t pin = std::min(wanted.find("=="), wanted.find(">="));
    if (pin == std::string::npos) continue;
    std::string version = wanted.substr(pin + 2, wanted.find(',', pin) - pin - 2);
    if (version.ends_with(".*")) version.resize(version.size() - 2);
    const Strings marker = Split(line.substr(std::min(line.find("extra"), line.size())), " ='\"()");
    pins.push_back({ProjectName(wanted.substr(0, wanted.find_first_of("<>=!~["))),
                    Version::Of(version), marker.size() > 1 ? marker[1] : ""});
  }
  return pins;
}

}  // namespace gpuform::controller
