// Reduces a host's report to its cells in the table of versions.
#pragma once

#include <array>
#include <compare>

#include "common/protocol.h"
#include "common/text.h"

namespace gpuform {

// The table's columns, in order.
enum VersionColumn : size_t {
  kGpusColumn,
  kDriverColumn,
  kToolkitColumn,
  kOtherToolkitsColumn,
  kTorchColumn,
  kVersionColumns,
};

// The text of a cell whose host is known to have no such thing.
inline constexpr char kNoVersion[] = "none";

struct VersionCell {
  enum class Standing {
    // It is never odd, and makes no other host odd.
    kUnknown,
    // It is odd if few hosts share it.
    kKnown,
    // It is odd however many hosts share it, as a lost GPU is.
    kFaulty,
  };
  auto operator<=>(const VersionCell&) const = default;

  // One printable line of bounded length. Empty if nothing at all is known.
  std::string text;
  Standing standing = Standing::kUnknown;
};

// As constructed, it is that of a host that did not answer.
struct HostVersions {
  auto operator<=>(const HostVersions&) const = default;

  // Hosts with the same one are compared with each other. Empty if it is not known.
  std::string gpu_model;
  std::array<VersionCell, kVersionColumns> cells;
};

// `report` is from Status or from a drift scan.
HostVersions VersionsOf(const v1::Report& report);

}  // namespace gpuform
