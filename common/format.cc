#define FMT_HEADER_ONLY
#include "common/format.h"

#include <fmt/format.h>

namespace gpuform {

std::string FormatPacked(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace gpuform
