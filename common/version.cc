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

std::optional<bool> Satisfies(const Version& version, std::string_view constraint) {
  std::optional<bool> all;
  for (const std::string& term : Split(constraint, ",")) {
    const size_t digits = std::min(term.find_first_of("0123456789"), term.size());
    const std::string sign(Trim(term.substr(0, digits)));
    const auto bound = Version::Parse(Trim(term.substr(digits)));
    if (!bound || !Contains(Strings{"", "=", "==", "!=", "<", "<=", ">", ">="}, sign))
      return std::nullopt;
    const Version ours = Version::Of(version.Text(bound->size()));
    const bool holds = ours == *bound ? sign != "!=" && sign != "<" && sign != ">"
                                      : sign == "!=" || sign.starts_with(ours < *bound ? '<' : '>');
    all = all.value_or(true) && holds;
  }
  return all;
}

}  // namespace gpuform
