// Dotted version numbers, such as 13.0, 12.10 or 10.3.9.90.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuform {

// Versions compare field by field as numbers, so 12.9 < 12.10. A prefix sorts first: 13 < 13.0.
class Version {
 public:
  Version() = default;
  // Accepts only numbers separated by dots.
  static std::optional<Version> Parse(std::string_view text);
  // Like Parse, but malformed text gives the empty version, which sorts before all others.
  static Version Of(std::string_view text) { return Parse(text).value_or(Version()); }

  size_t size() const { return fields_.size(); }
  // The field at `index`, or 0 past the end.
  uint32_t operator[](size_t index) const { return index < size() ? fields_[index] : 0; }
  // Compares whole fields: 12.10.1 does not start with 12.1.
  bool StartsWith(const Version& prefix) const;
  // The first `count` fields: Text(2) is a toolkit's X.Y.
  std::string Text(size_t count) const;

  friend bool operator==(const Version&, const Version&) = default;
  friend std::strong_ordering operator<=>(const Version&, const Version&) = default;

 private:
  std::vector<uint32_t> fields_;
};

// Whether `version` meets comparisons such as ">=580, <600". A bare number means "starts with".
// Only as many fields are compared as a bound has. Unset if `constraint` is malformed.
std::optional<bool> Satisfies(const Version& version, std::string_view constraint);

}  // namespace gpuform
