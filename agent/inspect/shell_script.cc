#include "agent/inspect/shell_script.h"

#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr size_t kLongestWord = 1 << 16;
constexpr int kDeepestExpansion = 8;

// The index of the bracket that closes the one at `open`.
size_t Closing(std::string_view text, size_t open) {
  const char closer = text[open] == '(' ? ')' : '}';
  int depth = 0;
  for (size_t at = open; at < text.size(); ++at) {
    depth += text[at] == text[open] ? 1 : text[at] == closer ? -1 : 0;
    if (depth == 0) return at;
  }
  return text.size();
}

class Expander {
 public:
  explicit Expander(const ShellLookup& lookup) : lookup_(lookup) {}

  // Expands what starts with the $ at `at`, and leaves `at` on its last character.
  std::string Dollar(std::string_view text, size_t& at, int depth = 0) const {
    const std::string_view rest = text.substr(at + 1);
    if (rest.starts_with('(') || rest.starts_with('{')) {
      const size_t close = Closing(text, at + 1);
      const std::string_view inside = text.substr(at + 2, close - at - 2);
      at = close;
      if (depth > kDeepestExpansion) return kUnknownText;
      if (rest[0] == '{') return Braces(inside, depth);
      // The usual ways in which a script finds its own folder.
      const bool own_folder = StrContains(inside, "dirname") && !StrContains(inside, "..") &&
                              (StrContains(inside, "$0") || StrContains(inside, "BASH_SOURCE"));
      return own_folder ? Parent(lookup_("0")) : kUnknownText;
    }
    size_t length = 0;
    while (IsWord(rest.substr(length, 1), "_")) ++length;
    if (rest.starts_with('@') || rest.starts_with('*')) length = 1;
    at += length;
    return length == 0 ? "$" : lookup_(std::string(rest.substr(0, length)));
  }

 private:
  std::string Braces(std::string_view inside, int depth) const {
    const size_t mark = std::min(inside.find_first_of(":-+=?"), inside.size());
    std::string value = lookup_(std::string(inside.substr(0, mark)));
    std::string_view rest = inside.substr(mark);
    if (!IsWord(inside.substr(0, mark), "_@")) return kUnknownText;
    if (rest.starts_with(':')) rest.remove_prefix(1);
    if (rest.empty() || rest[0] == '?' || (rest[0] == '+') == value.empty()) return value;
    std::string word;
    for (size_t at = 1; at < rest.size(); ++at) {
      if (rest[at] != '"')
        word += rest[at] == '$' ? Dollar(rest, at, depth + 1) : std::string(1, rest[at]);
    }
    return word;
  }

  const ShellLookup& lookup_;
};

}  // namespace

void ReadShellCommands(std::string_view text, const ShellLookup& lookup,
                       const std::function<bool(const Strings&, size_t)>& run) {
  const Expander expander(lookup);
  Strings words;
  bool in_word = false;
  char quote = 0;
  size_t line = 1;
  size_t first_line = 1;
  const auto add = [&](std::string_view piece) {
    if (words.empty()) first_line = line;
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (words.back().size() < kLongestWord) words.back() += piece;
  };
  for (size_t at = 0; at <= text.size(); ++at) {
    const char c = at < text.size() ? text[at] : '\n';
    if (c == '\n') ++line;
    if (c == '\\' && quote != '\'' && at + 1 < text.size()) {
      if (text[++at] == '\n') ++line;
      if (text[at] != '\n') add(text.substr(at, 1));
    } else if (c == '$' && quote != '\'') {
      const bool splits = (quote == 0 && !(in_word && StrContains(words.back(), "="))) ||
                          text.substr(at, 2) == "$@";
      const std::string value = expander.Dollar(text, at);
      bool first = true;
      for (const std::string& piece : splits ? Split(value, " ") : Strings{value}) {
        in_word &= std::exchange(first, false);
        add(piece);
      }
    } else if (c == '`' && quote != '\'') {
      at = std::min(text.find('`', at + 1), text.size() - 1);
      add(kUnknownText);
    } else if (c == quote || (quote == 0 && (c == '"' || c == '\''))) {
      quote = quote == 0 ? c : '\0';
      add("");
    } else if (quote != 0 || !StrContains(" \t\r\n;&|()#~", {&c, 1}) || (c == '#' && in_word) ||
               (c == '&' && in_word && words.back().ends_with('>'))) {
      add({&c, 1});
    } else if (c == '~') {
      add(!in_word || words.back().ends_with('=') || words.back().ends_with(':') ? lookup("HOME")
                                                                                 : "~");
    } else if (c == '#') {
      at = std::min(text.find('\n', at), text.size()) - 1;
    } else {
      in_word = false;
      if (c == ' ' || c == '\t' || c == '\r' || words.empty()) continue;
      if (!run(std::exchange(words, {}), first_line)) return;
    }
  }
}

}  // namespace gpuform::agent
