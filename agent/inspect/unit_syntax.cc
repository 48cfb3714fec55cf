#include "agent/inspect/unit_syntax.h"

#include <utility>

#include "common/format.h"

namespace gpuform::agent {
namespace {

bool IsComment(std::string_view line) { return line.starts_with('#') || line.starts_with(';'); }

// Reads what follows a backslash at `at`, and leaves `at` on its last character.
char Unescape(std::string_view text, size_t& at) {
  const char c = text[++at];
  if (c == 'x' && at + 2 < text.size()) {
    at += 2;
    return static_cast<char>(std::strtol(std::string(text.substr(at - 1, 2)).c_str(), nullptr, 16));
  }
  switch (c) {
    case 'n':
      return '\n';
    case 't':
      return '\t';
    case 'r':
      return '\r';
    case 's':
      return ' ';
    default:
      return c;
  }
}

// What a backslash and `next` stand for in an EnvironmentFile's value.
std::string UnescapeInValue(char next, bool in_double_quotes) {
  if (next == '\n') return "";
  const bool keeps_backslash = in_double_quotes && !StrContains("\"\\`$", {&next, 1});
  return keeps_backslash ? std::string{'\\', next} : std::string(1, next);
}

// Reads the value that starts at `at` in an EnvironmentFile, and leaves `at` on the end of its last
// line.
std::string ReadVariableValue(std::string_view text, size_t& at) {
  std::string value;
  // Unquoted spaces at either end are dropped, and quotes are special only before any unquoted
  // text.
  size_t length_without_spaces = 0;
  bool has_unquoted_text = false;
  for (char quote = 0; at < text.size() && (quote != 0 || text[at] != '\n'); ++at) {
    const char c = text[at];
    if (c == '\\' && quote != '\'' && at + 1 < text.size()) {
      value += UnescapeInValue(text[++at], quote != 0);
    } else if (c == quote || (quote == 0 && !has_unquoted_text && (c == '"' || c == '\''))) {
      quote = quote == 0 ? c : '\0';
    } else if (quote == 0 && (c == ' ' || c == '\t' || c == '\r')) {
      if (has_unquoted_text) value += c;
      continue;
    } else {
      value += c;
      has_unquoted_text |= quote == 0;
    }
    length_without_spaces = value.size();
  }
  return value.substr(0, length_without_spaces);
}

}  // namespace

std::vector<Assignment> ParseSection(const std::string& file, const std::string& text,
                                     std::string_view section) {
  std::vector<Assignment> assignments;
  std::string logical_line;
  bool inside = false;
  size_t first_line = 0;
  for (size_t start = 0, number = 1; start <= text.size(); ++number) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = Trim(std::string_view(text).substr(start, end - start));
    start = end + 1;
    if (IsComment(line)) continue;
    if (logical_line.empty()) first_line = number;
    logical_line += line;
    // An odd number of backslashes at the end continues the line.
    if ((logical_line.size() - logical_line.find_last_not_of('\\') - 1) % 2 == 1) {
      logical_line.back() = ' ';
      if (start <= text.size()) continue;
    }
    const size_t equals = logical_line.find('=');
    if (logical_line.starts_with('[')) {
      inside = logical_line == Format("[{}]", section);
    } else if (inside && equals != std::string::npos) {
      assignments.push_back({std::string(Trim(logical_line.substr(0, equals))),
                             std::string(Trim(logical_line.substr(equals + 1))),
                             Format("{}:{}", file, first_line)});
    }
    logical_line.clear();
  }
  return assignments;
}

std::vector<Assignment> ParseVariableFile(const std::string& file, const std::string& text) {
  std::vector<Assignment> assignments;
  size_t number = 1;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t start = at;
    at = std::min(text.find('\n', start), text.size());
    const std::string_view line = std::string_view(text).substr(start, at - start);
    if (const size_t equals = line.find('='); !IsComment(Trim(line)) && equals != line.npos) {
      at = start + equals + 1;
      assignments.push_back({std::string(Trim(line.substr(0, equals))), ReadVariableValue(text, at),
                             Format("{}:{}", file, number)});
    }
    const std::string_view passed = std::string_view(text).substr(start, at - start);
    number += 1 + std::count(passed.begin(), passed.end(), '\n');
  }
  return assignments;
}

Strings SplitWords(std::string_view value) {
  Strings words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < value.size(); ++at) {
    const char c = value[at];
    if (quote == 0 && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == '\\' && at + 1 < value.size()) {
      words.back() += Unescape(value, at);
    } else if (c == quote || (quote == 0 && (c == '"' || c == '\''))) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  return words;
}

bool IsVariableName(std::string_view name) {
  return IsWord(name, "_") && (name[0] < '0' || name[0] > '9');
}

}  // namespace gpuform::agent
