#include "common/wheel_labels.h"

#include "common/text.h"

namespace gpuform {

std::string CudaInVersion(std::string_view version) {
  const std::string_view local = version.substr(std::min(version.find('+'), version.size()));
  for (const std::string& part : Split(Lower(local), "+.-_")) {
    if (GlobMatches("cu[1-9][0-9][0-9]*", part)) return part.substr(2, 2) + "." + part[4];
    if (GlobMatches("cu[1-9][0-9]*", part)) return part.substr(2, 2);
  }
  return "";
}

std::string CudaInName(const std::string& project) {
  for (const std::string& word : Split(project, "-")) {
    if (GlobMatches("cu[1-9][0-9]", word)) return word.substr(2);
    if (GlobMatches("cuda1[0-9]*", word)) return word.substr(4, 2);
  }
  return "";
}

std::optional<std::string> AssignedPythonString(std::string_view source, std::string_view name) {
  for (const std::string& line : Split(source, "\r\n")) {
    // Some have an annotation: cuda: Optional[str] = '12.8'.
    const Strings sides = Split(line.substr(0, line.find('#')), "=");
    if (sides.size() != 2 || Trim(sides[0].substr(0, sides[0].find(':'))) != name) continue;
    const std::string_view value = Trim(sides[1]);
    if (value == "None") return "";
    if (value.size() > 1 && (value[0] == '\'' || value[0] == '"') && value.back() == value[0])
      return std::string(value.substr(1, value.size() - 2));
  }
  return std::nullopt;
}

}  // namespace gpuform
