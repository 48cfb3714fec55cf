#include "controller/playbook/ansible_ini.h"

#include "controller/playbook/quote_state.h"

namespace gpuform::controller {
namespace {

constexpr size_t kNone = std::string::npos;
constexpr int kMaxSuggestions = 20;

// Removes the first line from `text`, and returns it without its line end.
std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

bool IsBlankOrComment(std::string_view line) {
  line = Trim(line);
  return line.empty() || line[0] == '#' || line[0] == ';';
}

// What stands between the brackets, if the line is a section's heading.
std::optional<std::string> ParseHeading(std::string_view line) {
  const size_t close = line.find(']');
  if (!line.starts_with('[') || close == kNone || !IsBlankOrComment(line.substr(close + 1)))
    return {};
  return std::string(line.substr(1, close - 1));
}

bool LooksLikeYaml(std::string_view line) {
  const Strings words = Split(Trim(line).substr(0, limits::kLineBytes), " \t");
  const std::string& first = words[0];
  return Contains(std::string_view("-{%"), first[0]) || StrContains(first, ":{") ||
         (first.ends_with(':') && !first.ends_with("::")) || (words.size() > 1 && words[1] == ":");
}

// Whether Python would read `text` as a list, a tuple or a dict. A bare word inside makes it text.
bool IsCollection(std::string_view text) {
  if (text.starts_with("{{") || !Contains(std::string_view("[{("), text[0])) return false;
  std::string bare;
  char quote = 0;
  for (size_t at = 0; at < text.size() && (quote != 0 || text[at] != '#'); ++at) {
    const char c = text[at];
    if (quote == 0 && c != '"' && c != '\'') {
      bare += c;
    } else if (c == '\\') {
      ++at;
    } else if (quote == 0 || c == quote) {
      quote = quote == 0 ? c : '\0';
    }
  }
  const Strings words = Split(bare, "[]{}(),:.+- \t");
  return Contains(std::string_view("]})"), Trim(bare).back()) &&
         std::all_of(words.begin(), words.end(), [](const std::string& word) {
           return ParseNumber(word) || word == "True" || word == "False" || word == "None";
         });
}

// The content of a Python string, if `text` is one and at most a comment.
std::optional<std::string> Unquote(std::string_view text) {
  if (text[0] != '"' && text[0] != '\'') return std::nullopt;
  std::string content;
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] == text[0]) {
      return IsBlankOrComment(text.substr(at + 1)) ? std::optional(content) : std::nullopt;
    }
    const size_t escape = text[at] == '\\' && at + 1 < text.size()
                              ? std::string_view("\\'\"nt").find(text[at + 1])
                              : kNone;
    content += escape == kNone ? text[at] : "\\'\"\n\t"[escape];
    if (escape != kNone) ++at;
  }
  return std::nullopt;
}

// Ansible takes a value as a Python literal if it is one, and otherwise as text, comment and all.
std::optional<std::string> ParseValue(std::string_view text) {
  if (text.empty()) return "";
  if (auto content = Unquote(text)) return content;
  std::string literal(Trim(text.substr(0, text.find('#'))));
  if (literal == "None" || IsCollection(text)) return std::nullopt;
  std::string digits = literal.substr(literal.starts_with('-') ? 1 : 0);
  if (const size_t point = digits.find('.'); point != kNone) digits.erase(point, 1);
  if (ParseNumber(digits) || literal == "True" || literal == "False") return literal;
  return std::string(text);
}

struct Word {
  std::string text;
  FilePosition place;
};

// Whether a backslash before `rest` escapes its first character, by a shell's rules.
bool CanEscape(std::string_view rest, const QuoteState& quotes) {
  if (!quotes.inside()) return !rest.empty() && rest[0] != '\0';
  return quotes.open_quote() == '"' && (rest.starts_with('"') || rest.starts_with('\\'));
}

// Splits as a shell does, up to a comment. Empty if a quote is left open.
std::vector<Word> ShellWords(std::string_view line, const FilePosition& start) {
  std::vector<Word> words;
  bool in_word = false;
  QuoteState quotes;
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    const bool starts_comment = c == '#' || (c == ';' && !in_word);
    if (!quotes.inside() && starts_comment) break;
    if (!quotes.inside() && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) {
      words.push_back({"", {start.problems, start.line, start.column + static_cast<int>(at)}});
    }
    if (c == '\\' && CanEscape(line.substr(at + 1), quotes)) {
      words.back().text += line[++at];
    } else if (!quotes.Toggle(c)) {
      words.back().text += c;
    }
  }
  if (!quotes.inside()) return words;
  words.back().place.AddError("a quote is not closed.");
  return {};
}

// Sets the variable of a "name=value". Returns false if `text` does not have that form.
bool ParseAssignment(std::string_view text, const FilePosition& place,
                     AnsibleVariables& variables) {
  const size_t equals = text.find('=');
  if (equals == kNone || equals == 0) return false;
  const std::string name(Trim(text.substr(0, equals)));
  variables[name] = {ParseValue(Trim(text.substr(equals + 1))), place};
  return true;
}

// Takes a file line by line, and keeps track of the section that each line is in.
class IniReader {
 public:
  explicit IniReader(AnsibleGroups& groups) : groups_(groups) {}

  void ReadLine(std::string_view line, const FilePosition& place) {
    if (const auto heading = ParseHeading(line)) {
      StartSection(*heading, place);
    } else if (line.starts_with('[') && !StrContains(line, "]")) {
      place.AddError("a ] is missing.");
      section_kind_ = "";
    } else if (section_kind_ == "hosts") {
      ReadHosts(line, place);
    } else if (section_kind_ == "children") {
      ReadChild(line, place);
    } else if (section_kind_ == "vars" &&
               !ParseAssignment(line, place, groups_.Group(group_).variables)) {
      place.AddError("expected name=value here.");
    }
  }

  // Reports groups that are used but never declared. Call it at the file's end, since a declaration
  // may follow the use.
  void CheckGroupReferences() const {
    Strings names;
    int undeclared = 0;
    for (const Word& use : group_references_) {
      if (groups_.Group(use.text).declared) continue;
      if (++undeclared == 1) {
        for (const auto& [name, group] : groups_.groups()) {
          if (group.declared) names.push_back(name);
        }
      }
      use.place.AddError(
          Format("no section declares {} as a group. {}", QuoteName(use.text),
                 undeclared <= kMaxSuggestions ? SpellingHint(use.text, names) : "Add one."));
    }
  }

 private:
  void StartSection(const std::string& heading, const FilePosition& place) {
    const size_t colon = heading.find(':');
    group_ = heading.substr(0, colon);
    section_kind_ = colon == kNone ? "hosts" : heading.substr(colon + 1);
    if (group_.empty() || group_.find_first_of(" \t") != kNone ||
        !Contains(Strings{"hosts", "children", "vars"}, section_kind_)) {
      place.AddError("expected [group], [group:vars] or [group:children] here, with no spaces.");
      section_kind_ = "";
    } else if (section_kind_ == "vars") {
      group_references_.push_back({group_, place});
    } else {
      groups_.Group(group_).declared = true;
    }
  }

  void ReadHosts(std::string_view line, const FilePosition& place) {
    const std::vector<Word> words = ShellWords(line, place);
    if (words.empty()) return;
    if (StrContains(words[0].text, "=") || (words.size() > 1 && words[1].text == "=")) {
      return place.AddError("expected a host here. A group's variables go under [group:vars].");
    }
    AnsibleVariables variables;
    for (size_t i = 1; i < words.size(); ++i) {
      if (ParseAssignment(words[i].text, words[i].place, variables)) continue;
      words[i].place.AddError("expected name=value here. Put a value with spaces in quotes.");
    }
    groups_.AddHosts(group_, words[0].text, variables, place);
  }

  void ReadChild(std::string_view line, const FilePosition& place) {
    const std::string child(line.substr(0, line.find_first_of(" \t#")));
    if (!IsBlankOrComment(line.substr(child.size())))
      return place.AddError("expected one group here.");
    group_references_.push_back({child, place});
    groups_.AddChild(group_, child, place);
  }

  AnsibleGroups& groups_;
  std::string group_ = "ungrouped";
  // "hosts", "children" or "vars". Empty under a bad heading, whose lines would only add errors.
  std::string section_kind_ = "hosts";
  std::vector<Word> group_references_;
};

}  // namespace

bool IsAnsibleIni(std::string_view text) {
  bool has_hosts = false;
  while (!text.empty()) {
    const std::string_view line = TakeLine(text);
    if (IsBlankOrComment(line)) continue;
    if (ParseHeading(Trim(line))) return true;
    // A line of gpuform's own format with its colon or space missing must not be taken for a host.
    const std::string word(line.substr(0, line.find_first_of(": \t")));
    if (LooksLikeYaml(line) || Contains(Strings{"version", "defaults", "groups", "hosts"}, word)) {
      return false;
    }
    has_hosts = true;
  }
  return has_hosts;
}

void ReadAnsibleIni(std::string_view text, Problems& problems, AnsibleGroups& groups) {
  IniReader reader(groups);
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = TakeLine(text);
    if (IsBlankOrComment(line)) continue;
    if (line.size() > limits::kLineBytes) {
      problems.Add(number, 1, Format("this line is over {}.", HumanBytes(limits::kLineBytes)));
      continue;
    }
    const int column = static_cast<int>(line.find_first_not_of(" \t")) + 1;
    reader.ReadLine(Trim(line), {&problems, number, column});
  }
  reader.CheckGroupReferences();
}

}  // namespace gpuform::controller
