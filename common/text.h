// Text in and out. Debian's Abseil has a string_view of its own, so these take the standard one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuform {

using Strings = std::vector<std::string>;

// Splits at any of `separators` and drops empty pieces.
Strings Split(std::string_view text, std::string_view separators);
std::string_view Trim(std::string_view text);
std::string Lower(std::string_view text);
std::optional<uint64_t> ParseNumber(std::string_view digits);
// Shell-style: *, ? and [...]. A * also matches slashes.
bool GlobMatches(const std::string& pattern, const std::string& text);
// Whether `text` is not empty and has only ASCII letters, digits and the characters in `also`.
bool IsWord(std::string_view text, std::string_view also);

inline bool StrContains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

template <typename Range, typename Value>
bool Contains(const Range& range, const Value& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

template <typename Range, typename Predicate>
bool Any(const Range& range, Predicate holds) {
  return std::any_of(range.begin(), range.end(), holds);
}

// Appends `value` unless it is there already.
inline void AddOnce(Strings& list, std::string_view value) {
  if (!Contains(list, value)) list.emplace_back(value);
}

template <typename Range>
std::string Join(const Range& pieces, std::string_view separator = ", ") {
  std::string joined;
  std::string_view before;
  for (const auto& piece : pieces) {
    joined.append(before).append(piece);
    before = separator;
  }
  return joined;
}

template <typename Map>
Strings KeysOf(const Map& map) {
  Strings keys;
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

// "a, b, c and 4 more".
std::string JoinSome(const Strings& pieces, size_t most = 3);
// "1 file", "2 files".
std::string Count(uint64_t number, std::string_view noun);
// "12.3 MiB".
std::string HumanBytes(uint64_t bytes);
// RFC 3339, UTC.
std::string Timestamp(std::time_t time = std::time(nullptr));
// Valid UTF-8 in which every control character but newline is escaped.
std::string Printable(std::string_view bytes);
// The choice that `word` is most likely a typing error for, if any is close.
std::optional<std::string> Nearest(std::string_view word, const Strings& choices);
// "Did you mean 'x'?", or the list of choices when none is close.
std::string Suggest(std::string_view word, const Strings& choices);
// A Python project's name as indexes spell it: "sgl-kernel" for "SGL_kernel".
std::string ProjectName(std::string_view name);
// The variable's value; empty when it is not set.
std::string Environment(const char* name);

}  // namespace gpuform
