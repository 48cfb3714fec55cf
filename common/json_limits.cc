#include "common/json_limits.h"

namespace gpuform {

Status CheckJsonLimits(std::string_view text) {
  constexpr int64_t kDeepest = 128;
  constexpr int64_t kMaxValues = 4000000;
  int64_t depth = 0;
  int64_t values = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char sign = text[at];
    if (sign == '"') quoted = !quoted;
    if (quoted) {
      if (sign == '\\') ++at;
      continue;
    }
    const bool opens = sign == '[' || sign == '{';
    if (sign == ']' || sign == '}') --depth;
    if (opens && ++depth > kDeepest) return Corrupt("it is nested more than {} deep", kDeepest);
    if ((opens || sign == ',') && ++values > kMaxValues)
      return Corrupt("it has over {} values", kMaxValues);
  }
  return OkStatus();
}

}  // namespace gpuform
