#include "common/json_limits.h"

namespace gpuform {

Status CheckJsonLimits(std::string_view text) {
  constexpr int64_t kMaxDepth = 128;
  constexpr int64_t kMaxValues = 4000000;
  int64_t depth = 0;
  int64_t values = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++at;
      continue;
    }
    const bool opens = c == '[' || c == '{';
    if (c == ']' || c == '}') --depth;
    if (opens && ++depth > kMaxDepth) return Corrupt("it is nested more than {} deep", kMaxDepth);
    if ((opens || c == ',') && ++values > kMaxValues)
      return Corrupt("it has over {} values", kMaxValues);
  }
  return OkStatus();
}

}  // namespace gpuform
