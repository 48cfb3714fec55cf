// A package's requirement of another, from a wheel's METADATA or from conda's records.
#pragma once

#include <optional>

#include "common/text.h"

namespace gpuform {

// What a marker (PEP 508) can ask of a Linux host that runs CPython.
struct MarkerEnvironment {
  // X.Y.
  std::string python;
  // As `uname -m` prints it.
  std::string machine;
  // The extra under which a package's requirement is read.
  std::string extra;
  // The extras and the dependency groups that are taken from a pylock.toml.
  Strings extras;
  Strings groups;
};

// True for an empty marker. Unset for one that cannot be read.
std::optional<bool> MarkerHolds(const std::string& marker, const MarkerEnvironment& environment);

struct Requirement {
  // Parses a Requires-Dist line (PEP 508).
  static Requirement FromMetadata(std::string_view line);
  // Parses an entry of conda's `depends`, such as "mkl >=2023.1,<2024.0a0".
  static Requirement FromConda(std::string_view line);

  // Whether the marker holds for that Python X.Y on this machine, if `extra` was asked for. A
  // marker that cannot be read does not hold.
  bool AppliesTo(const std::string& python) const;
  // A version or a specifier that cannot be read is taken to be met.
  bool IsMetBy(const std::string& version) const;
  // Whether `version` is below one of its bounds, as opposed to above.
  bool NeedsNewerThan(const std::string& version) const;

  // As ProjectName gives it.
  std::string name;
  // PEP 440's comparisons, such as ">=9.8,<10". conda separates alternatives with "|".
  std::string specifier;
  // The extras that it asks of that package.
  Strings extras;
  std::string marker;
  // The requiring package's own extra under which alone it applies, or "".
  std::string extra;
};

}  // namespace gpuform
