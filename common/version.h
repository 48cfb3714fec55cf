// Dotted version numbers, such as 13.0, 12.10 or 10.3.9.90.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuform {

class Version {
 public:
  Version() = default;
  // Only digits and dots.
  static std::optional<Version> Parse(std::string_view text);
  // For text that is known to be a version; anything else sorts first.
  static Version Of(std::string_view text) { return Parse(text).value_or(Version()); }

  size_t size() const { return fields_.size(); }
  // 0 past the end.
  uint32_t operator[](size_t index) const { return index < size() ? fields_[index] : 0; }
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
