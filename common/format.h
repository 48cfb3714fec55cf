// fmt's formatting, compiled once. Debian has no static fmt, and header-only fmt would add
// seconds to every file.
#pragma once

#include <fmt/core.h>

#include <string>

namespace gpuform {

// fmt::vformat. Call it directly only for a pattern that is not known at compile time.
std::string FormatPacked(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format.
template <typename... Args>
std::string Format(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return FormatPacked(pattern, fmt::make_format_args(arguments...));
}

}  // namespace gpuform
