#include "agent/inspect/shell_script.h"

#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxWordBytes = 1 << 16;
constexpr int kMaxExpansionDepth = 8;

// The index of the bracket that closes the one at `open`.
size_t ClosingBracket(std::string_view text, size_t open) {
  const char closer = text[open] == '(' ? ')' : '}';
  int depth = 0;
  for (size_t at = open; at < text.size(); ++at) {
    if (text[at] == text[open]) ++depth;
    if (text[at] == closer) --depth;
    if (depth == 0) return at;
  }
  return text.size();
}

// Expands $NAME, ${...} and $(...).
class Expander {
 public:
  explicit Expander(const ShellLookup& lookup) : lookup_(lookup) {}

  // Expands what starts with the $ at `at`, and leaves `at` on its last character.
  std::string ExpandDollar(std::string_view text, size_t& at, int depth = 0) const {
    const std::string_view rest = text.substr(at + 1);
    if (rest.starts_with('(') || rest.starts_with('{')) {
      const size_t close = ClosingBracket(text, at + 1);
      const std::string_view inside = text.substr(at + 2, close - at - 2);
      at = close;
      if (depth > kMaxExpansionDepth) return kUnknownText;
      if (rest[0] == '{') return ExpandBraces(inside, depth);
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
  // Handles ${NAME} and its forms with :-, :=, :+ and :?.
  std::string ExpandBraces(std::string_view inside, int depth) const {
    const size_t mark = std::min(inside.find_first_of(":-+=?"), inside.size());
    std::string value = lookup_(std::string(inside.substr(0, mark)));
    std::string_view rest = inside.substr(mark);
    if (!IsWord(inside.substr(0, mark), "_@")) return kUnknownText;
    if (rest.starts_with(':')) rest.remove_prefix(1);
    if (rest.empty() || rest[0] == '?') return value;
    // With +, the word replaces a value that is set; with - and =, one that is not.
    const bool uses_word = rest[0] == '+' ? !value.empty() : value.empty();
    if (!uses_word) return value;
    std::string word;
    for (size_t at = 1; at < rest.size(); ++at) {
      if (rest[at] != '"')
        word += rest[at] == '$' ? ExpandDollar(rest, at, depth + 1) : std::string(1, rest[at]);
    }
    return word;
  }

  const ShellLookup& lookup_;
};

// Splits a script into commands and words, by the shell's rules for quotes.
class CommandReader {
 public:
  CommandReader(std::string_view text, const ShellLookup& lookup)
      : text_(text), lookup_(lookup), expander_(lookup) {}

  void Run(const std::function<bool(const Strings&, size_t)>& run) {
    for (; at_ <= text_.size(); ++at_) {
      // An extra newline ends the last command.
      const char c = at_ < text_.size() ? text_[at_] : '\n';
      if (c == '\n') ++line_;
      if (ReadExpansion(c) || ReadWordCharacter(c)) continue;
      if (c == '#') {
        at_ = std::min(text_.find('\n', at_), text_.size()) - 1;
        continue;
      }
      in_word_ = false;
      const bool is_blank = c == ' ' || c == '\t' || c == '\r';
      if (is_blank || words_.empty()) continue;
      if (!run(std::exchange(words_, {}), first_line_)) return;
    }
  }

 private:
  void AddToWord(std::string_view piece) {
    if (words_.empty()) first_line_ = line_;
    if (!std::exchange(in_word_, true)) words_.emplace_back();
    if (words_.back().size() < kMaxWordBytes) words_.back() += piece;
  }

  // Handles a backslash, a $ or a backquote, and leaves `at_` on the last character of what it
  // starts. False if `c` is none of them.
  bool ReadExpansion(char c) {
    if (quote_ == '\'') return false;
    if (c == '\\' && at_ + 1 < text_.size()) {
      if (text_[++at_] == '\n') {
        ++line_;
      } else {
        AddToWord(text_.substr(at_, 1));
      }
    } else if (c == '$') {
      ReadDollar();
    } else if (c == '`') {
      at_ = std::min(text_.find('`', at_ + 1), text_.size() - 1);
      AddToWord(kUnknownText);
    } else {
      return false;
    }
    return true;
  }

  void ReadDollar() {
    const bool in_assignment = in_word_ && StrContains(words_.back(), "=");
    const bool splits = (quote_ == 0 && !in_assignment) || text_.substr(at_, 2) == "$@";
    const std::string value = expander_.ExpandDollar(text_, at_);
    bool is_first = true;
    for (const std::string& piece : splits ? Split(value, " ") : Strings{value}) {
      if (!std::exchange(is_first, false)) in_word_ = false;
      AddToWord(piece);
    }
  }

  // Adds `c` to the current word. False if it ends the word, or starts a comment.
  bool ReadWordCharacter(char c) {
    if (c == quote_ || (quote_ == 0 && (c == '"' || c == '\''))) {
      quote_ = quote_ == 0 ? c : '\0';
      AddToWord("");
      return true;
    }
    if (quote_ == 0 && c == '~') {
      const bool starts_path =
          !in_word_ || words_.back().ends_with('=') || words_.back().ends_with(':');
      AddToWord(starts_path ? lookup_("HOME") : "~");
      return true;
    }
    // As in a#b and 2>&1.
    const bool continues_word =
        in_word_ && (c == '#' || (c == '&' && words_.back().ends_with('>')));
    if (quote_ == 0 && !continues_word && StrContains(" \t\r\n;&|()#", {&c, 1})) return false;
    AddToWord({&c, 1});
    return true;
  }

  const std::string_view text_;
  const ShellLookup& lookup_;
  const Expander expander_;
  size_t at_ = 0;
  size_t line_ = 1;
  // The command so far, and the line on which it began.
  Strings words_;
  size_t first_line_ = 1;
  bool in_word_ = false;
  // The quote that is open, or 0.
  char quote_ = 0;
};

}  // namespace

void ReadShellCommands(std::string_view text, const ShellLookup& lookup,
                       const std::function<bool(const Strings&, size_t)>& run) {
  CommandReader(text, lookup).Run(run);
}

}  // namespace gpuform::agent
