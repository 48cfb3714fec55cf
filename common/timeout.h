// A time-out that the user can change with a variable of the environment.
#pragma once

#include <chrono>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

// Returns the seconds in `variable`, or `fallback` if it is not set. InvalidArgument for other
// text.
inline StatusOr<std::chrono::seconds> TimeoutFromEnvironment(const char* variable,
                                                             std::chrono::seconds fallback) {
  constexpr uint64_t kMaxSeconds = 1'000'000;
  const std::string text = Environment(variable);
  if (text.empty()) return fallback;
  const uint64_t seconds = ParseNumber(Trim(text)).value_or(0);
  if (seconds > 0 && seconds <= kMaxSeconds) return std::chrono::seconds(seconds);
  return Invalid("{} is '{}', and not a number of seconds from 1 to {}", variable, Printable(text),
                 kMaxSeconds)
      .Fix("Correct it, or unset it for {} s.", fallback.count());
}

}  // namespace gpuform
