// A time-out that the user can change with a variable of the environment.
#pragma once

#include <chrono>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

inline StatusOr<std::chrono::seconds> TimeoutFrom(const char* variable,
                                                  std::chrono::seconds usual) {
  constexpr uint64_t kLongest = 1'000'000;
  const std::string text = Environment(variable);
  if (text.empty()) return usual;
  const uint64_t seconds = ParseNumber(Trim(text)).value_or(0);
  if (seconds > 0 && seconds <= kLongest) return std::chrono::seconds(seconds);
  return Invalid("{} is '{}', and not a number of seconds from 1 to {}", variable, Printable(text),
                 kLongest)
      .Fix("Correct it, or unset it for {} s.", usual.count());
}

}  // namespace gpuform
