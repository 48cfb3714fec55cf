#include "common/version.h"

#include "common/text.h"

namespace gpuform {
namespace {

// Unset for an unknown operator.
std::optional<bool> CompareBy(std::string_view operation, const Version& a, const Version& b) {
  if (operation.empty() || operation == "=" || operation == "==") return a == b;
  if (operation == "!=") return a != b;
  if (operation == "<") return a < b;
  if (operation == "<=") return a <= b;
  if (operation == ">") return a > b;
  if (operation == ">=") return a >= b;
  return std::nullopt;
}

}  // namespace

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
    const auto bound = Version::Parse(Trim(term.substr(digits)));
    if (!bound) return std::nullopt;
    const Version ours = Version::Of(version.Text(bound->size()));
    const auto holds = CompareBy(Trim(term.substr(0, digits)), ours, *bound);
    if (!holds) return std::nullopt;
    all = all.value_or(true) && *holds;
  }
  return all;
}

}  // namespace gpuform
