#include "common/version.h"

#include "common/text.h"

namespace gpuform {

std::optional<Version> Version::Parse(std::string_view text) {
  const Strings fields = Split(text, ".");
  if (fields.empty() || Join(fields, ".") != text) return std::nullopt;
  Version version;
  for (const std::string& field : fields) {
    const auto number = ParseNumber(field);
    if (!number || *number > UINT32_MAX) return std::nullopt;
    version.fields_.push_back(static_cast<uint32_t>(*number));
  }
  return version;
}

bool Version::StartsWith(const Version& prefix) const {
  return Text(prefix.size()) == prefix.Text(prefix.size());
}

std::string Version::Text(size_t count) const {
  Strings fields;
  for (size_t i = 0; i < count; ++i) fields.push_back(std::to_string((*this)[i]));
  return Join(fields, ".");
}

}  // namespace gpuform
