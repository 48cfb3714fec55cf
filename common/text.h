// Splitting, searching and formatting of text. Debian builds Abseil with a string_view of its own,
// so its string functions do not accept the standard one; these do.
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
// Removes spaces, tabs and line ends from both ends.
std::string_view Trim(std::string_view text);
// Lower-cases ASCII letters only, whatever the locale.
std::string Lower(std::string_view text);
// Parses text that is only decimal digits. Returns nothing for other text, or on overflow.
std::optional<uint64_t> ParseNumber(std::string_view digits);
// Matches a shell pattern with *, ? and [...]. Here * also matches slashes.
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

// Whether `predicate` is true of some element.
template <typename Range, typename Predicate>
bool Any(const Range& range, Predicate predicate) {
  return std::any_of(range.begin(), range.end(), predicate);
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

// The keys of a map, or the first members of a list of pairs, in order.
template <typename Map>
Strings KeysOf(const Map& map) {
  Strings keys;
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

// Joins the first `limit` pieces and counts the rest: "a, b, c and 4 more".
std::string JoinSome(const Strings& pieces, size_t limit = 3);
// "1 file", "2 files".
std::string Count(uint64_t number, std::string_view noun);
// "12.3 MiB".
std::string HumanBytes(uint64_t bytes);
// RFC 3339, UTC.
std::string Timestamp(std::time_t time = std::time(nullptr));
// Makes untrusted bytes safe for a terminal and for a protobuf string. The result is valid UTF-8:
// invalid bytes and control characters become \xNN, a tab becomes a space, and newlines stay.
std::string Printable(std::string_view bytes);
// Returns the choice of which `word` is most likely a misspelling, if any is close.
std::optional<std::string> ClosestMatch(std::string_view word, const Strings& choices);
// "Did you mean 'x'?", or the list of choices when none is close.
std::string SpellingHint(std::string_view word, const Strings& choices);
// A Python project's name as indexes spell it: "sgl-kernel" for "SGL_kernel".
std::string ProjectName(std::string_view name);
// The value of an environment variable. Empty if it is not set.
std::string Environment(const char* name);

}  // namespace gpuform
