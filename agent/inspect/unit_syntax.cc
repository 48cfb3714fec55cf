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
  return c == 'n' ? '\n' : c == 't' ? '\t' : c == 'r' ? '\r' : c == 's' ? ' ' : c;
}

// Leaves `at` on the end of the value's last line.
std::string ReadVariableValue(std::string_view text, size_t& at) {
  std::string value;
  // Spaces count only inside quotes, or before something else. Quotes count only at the start.
  size_t kept = 0;
  bool plain = false;
  for (char quote = 0; at < text.size() && (quote != 0 || text[at] != '\n'); ++at) {
    const char c = text[at];
    if (c == '\\' && quote != '\'' && at + 1 < text.size()) {
      const char next = text[++at];
      if (quote != 0 && !StrContains("\"\\`$\n", {&next, 1})) value += c;
      if (next != '\n') value += next;
    } else if (c == quote || (quote == 0 && !plain && (c == '"' || c == '\''))) {
      quote = quote == 0 ? c : '\0';
    } else if (quote == 0 && (c == ' ' || c == '\t' || c == '\r')) {
      if (plain) value += c;
      continue;
    } else {
      value += c;
      plain |= quote == 0;
    }
    kept = value.size();
  }
  return value.substr(0, kept);
}

}  // namespace

std::vector<Assignment> ParseSection(const std::string& file, const std::string& text,
                                     std::string_view section) {
  std::vector<Assignment> assignments;
  std::string whole;
  bool inside = false;
  size_t first_line = 0;
  for (size_t start = 0, number = 1; start <= text.size(); ++number) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = Trim(std::string_view(text).substr(start, end - start));
    start = end + 1;
    if (IsComment(line)) continue;
    if (whole.empty()) first_line = number;
    whole += line;
    if ((whole.size() - whole.find_last_not_of('\\') - 1) % 2 == 1) {
      whole.back() = ' ';
      if (start <= text.size()) continue;
    }
    const size_t equals = whole.find('=');
    if (whole.starts_with('[')) {
      inside = whole == Format("[{}]", section);
    } else if (inside && equals != std::string::npos) {
      assignments.push_back({std::string(Trim(whole.substr(0, equals))),
                             std::string(Trim(whole.substr(equals + 1))),
                             Format("{}:{}", file, first_line)});
    }
    whole.clear();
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
