#include "common/field_path.h"

namespace gpuform {
namespace {

// Takes `[0]`, `[-1]` or `["key"]` from the start of `rest`, and returns the index or the key.
std::optional<std::string_view> TakeBracketed(std::string_view& rest) {
  const bool is_quoted = rest.starts_with("[\"") || rest.starts_with("['");
  const size_t width = is_quoted ? 2 : 1;
  const size_t end = rest.find(is_quoted ? std::string{rest[1], ']'} : "]", width);
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view inside = rest.substr(width, end - width);
  rest.remove_prefix(end + width);
  if (!is_quoted && !ParseNumber(inside.substr(inside.starts_with('-') ? 1 : 0)))
    return std::nullopt;
  return inside;
}

// Takes a key without quotes from the start of `rest`.
std::optional<std::string_view> TakePlainKey(std::string_view& rest) {
  const std::string_view key = rest.substr(0, rest.find_first_of(".[]"));
  rest.remove_prefix(key.size());
  if (key.empty()) return std::nullopt;
  return key;
}

}  // namespace

std::optional<Strings> ParseFieldPath(std::string_view path) {
  if (path.empty() || Printable(path) != path) return std::nullopt;
  if (path == "$" || path.starts_with("$.") || path.starts_with("$[")) path.remove_prefix(1);
  if (path.starts_with('.')) path.remove_prefix(1);
  Strings steps;
  while (!path.empty()) {
    if (!steps.empty() && !path.starts_with('[')) {
      if (!path.starts_with('.')) return std::nullopt;
      path.remove_prefix(1);
    }
    const auto step = path.starts_with('[') ? TakeBracketed(path) : TakePlainKey(path);
    if (!step) return std::nullopt;
    steps.emplace_back(*step);
  }
  return steps;
}

}  // namespace gpuform
