#include "common/text.h"

#include <fnmatch.h>
#include <openssl/asn1.h>

#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "common/format.h"

namespace gpuform {
namespace {

// The number of edits that turn `a` into `b`, where swapping two neighbours counts as one.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

// The length of the printable character that `bytes` starts with, or 0.
size_t PrintableLength(std::string_view bytes) {
  constexpr size_t kMaxSequenceBytes = 4;
  constexpr uint32_t kLastCodePoint = 0x10ffff;
  unsigned long code_point = 0;
  const int length =
      UTF8_getc(reinterpret_cast<const unsigned char*>(bytes.data()),
                static_cast<int>(std::min(bytes.size(), kMaxSequenceBytes)), &code_point);
  if (length <= 0 || code_point > kLastCodePoint) return 0;
  const bool is_control = code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0);
  return is_control && code_point != '\n' ? 0 : length;
}

}  // namespace

Strings Split(std::string_view text, std::string_view separators) {
  Strings pieces;
  for (size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, start);
    pieces.emplace_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return pieces;
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t start = text.find_first_not_of(kSpace);
  if (start == std::string_view::npos) return {};
  return text.substr(start, text.find_last_not_of(kSpace) - start + 1);
}

std::string Lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::optional<uint64_t> ParseNumber(std::string_view digits) {
  uint64_t number = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  return number;
}

bool GlobMatches(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

bool IsWord(std::string_view text, std::string_view also) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [&](char c) {
    const auto byte = static_cast<unsigned char>(c);
    return (byte < 0x80 && std::isalnum(byte) != 0) || Contains(also, c);
  });
}

std::string JoinSome(const Strings& pieces, size_t limit) {
  if (pieces.size() <= limit + 1) return Join(pieces);
  const Strings shown(pieces.begin(), pieces.begin() + static_cast<ptrdiff_t>(limit));
  return Format("{} and {} more", Join(shown), pieces.size() - limit);
}

std::string Count(uint64_t number, std::string_view noun) {
  return Format("{} {}{}", number, noun, number == 1 ? "" : "s");
}

std::string HumanBytes(uint64_t bytes) {
  if (bytes < 1024) return Format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return Format("{:.1f} {}", value, kUnits[unit]);
}

std::string Timestamp(std::time_t time) {
  std::tm parts{};
  gmtime_r(&time, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

std::string ProjectName(std::string_view name) { return Join(Split(Lower(name), "-_."), "-"); }

std::string Printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t length = PrintableLength(bytes);
    if (length > 0) {
      text += bytes.substr(0, length);
    } else {
      text += bytes[0] == '\t' ? " " : Format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    }
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

std::optional<std::string> ClosestMatch(std::string_view word, const Strings& choices) {
  constexpr size_t kMaxWordBytes = 256;
  std::optional<std::string> nearest;
  if (word.size() > kMaxWordBytes) return nearest;
  // One more than the number of edits that still counts as a misspelling.
  size_t best = word.size() < 6 ? 2 : 3;
  for (const std::string& choice : choices) {
    if (choice.size() >= word.size() + best || word.size() >= choice.size() + best) continue;
    if (const size_t distance = EditDistance(Lower(word), Lower(choice)); distance < best) {
      best = distance;
      nearest = choice;
    }
  }
  return nearest;
}

std::string SpellingHint(std::string_view word, const Strings& choices) {
  if (const auto nearest = ClosestMatch(word, choices))
    return Format("Did you mean '{}'?", *nearest);
  if (choices.empty()) return "There are none to choose from.";
  return Format("Choose from: {}.", JoinSome(choices, 40));
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace gpuform
