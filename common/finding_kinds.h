// What gpuform knows about each fault that a diagnosis can find. The findings that only tell of a
// command's own course, such as a refusal or drift, are not here, and so cannot be waived.
#pragma once

#include <span>
#include <string_view>

namespace gpuform {

struct FindingKind {
  std::string_view id;
  // From the hardware up: what is lower can cause what is higher, and is shown and mended first.
  int layer = 0;
  // Why `repair` leaves it to a person, where it has no remedy.
  std::string_view why_left;
  // It comes and goes by itself, so a change is not blamed for it.
  bool is_transient = false;
};

std::span<const FindingKind> FindingKinds();

// An id that is not listed gets the highest layer.
const FindingKind& KindOfFinding(std::string_view id);

}  // namespace gpuform
