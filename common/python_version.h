// A Python package's version, ordered and compared as PEP 440 says.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuform {

class PythonVersion {
 public:
  static std::optional<PythonVersion> Parse(std::string_view text);
  // For text that is known to be a version. Any other text gives version 0.
  static PythonVersion Of(std::string_view text) { return Parse(text).value_or(PythonVersion()); }

  bool is_prerelease() const { return stage_ != kFinal || dev_ != kNotDev; }
  // "cu130" for 2.9.1+cu130.
  const std::string& local() const { return local_; }
  // Whether it meets comparisons such as ">=2.8,<2.11". Unset if they are malformed.
  std::optional<bool> Meets(std::string_view specifier) const;

  friend bool operator==(const PythonVersion&, const PythonVersion&) = default;
  friend std::strong_ordering operator<=>(const PythonVersion&, const PythonVersion&) = default;

 private:
  enum Stage { kOnlyDev, kAlpha, kBeta, kCandidate, kFinal };
  static constexpr int64_t kNotDev = INT64_MAX;

  std::optional<bool> MeetsClause(const std::string& clause) const;
  // Whether the first `count` numbers of the two releases are the same.
  bool HasSamePrefix(const PythonVersion& other, size_t count) const;

  // The members are declared in the order in which they are compared.
  int64_t epoch_ = 0;
  // The release's numbers, without trailing zeros.
  std::vector<int64_t> release_;
  Stage stage_ = kFinal;
  int64_t stage_number_ = 0;
  int64_t post_ = -1;
  int64_t dev_ = kNotDev;
  std::string local_;
};

}  // namespace gpuform
