#include "controller/playbook/ansible_ini.h"

#include "controller/playbook/spelling.h"

namespace gpuform::controller {
namespace {

constexpr size_t kNone = std::string::npos;
constexpr int kMaxSuggestions = 20;

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

bool IsBlank(std::string_view line) {
  line = Trim(line);
  return line.empty() || line[0] == '#' || line[0] == ';';
}

// What stands between the brackets, if the line is a section's heading.
std::optional<std::string> Heading(std::string_view line) {
  const size_t close = line.find(']');
  if (!line.starts_with('[') || close == kNone || !IsBlank(line.substr(close + 1))) return {};
  return std::string(line.substr(1, close - 1));
}

bool LooksLikeYaml(std::string_view line) {
  const Strings words = Split(Trim(line).substr(0, limits::kLineBytes), " \t");
  const std::string& first = words[0];
  return Contains(std::string_view("-{%"), first[0]) || StrContains(first, ":{") ||
         (first.ends_with(':') && !first.ends_with("::")) || (words.size() > 1 && words[1] == ":");
}

// Whether Python would read it as a list, a tuple or a map. A bare word inside makes it text.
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
      return IsBlank(text.substr(at + 1)) ? std::optional(content) : std::nullopt;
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
std::optional<std::string> ValueOf(std::string_view text) {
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
  Place place;
};

// Splits as a shell does, up to a comment. Empty if a quote is left open.
std::vector<Word> ShellWords(std::string_view line, const Place& start) {
  std::vector<Word> words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (quote == 0 && (c == '#' || (c == ';' && !in_word))) break;
    if (quote == 0 && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) {
      words.push_back({"", {start.problems, start.line, start.column + static_cast<int>(at)}});
    }
    const char next = at + 1 < line.size() ? line[at + 1] : '\0';
    const bool escapes = quote == 0 ? next != 0 : quote == '"' && (next == '"' || next == '\\');
    if (c == '\\' && escapes) {
      words.back().text += line[++at];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back().text += c;
    }
  }
  if (quote == 0) return words;
  words.back().place.Complain("a quote is not closed.");
  return {};
}

// False if `text` is not name=value.
bool Assign(std::string_view text, const Place& place, AnsibleVariables& variables) {
  const size_t equals = text.find('=');
  if (equals == kNone || equals == 0) return false;
  const std::string name(Trim(text.substr(0, equals)));
  variables[name] = {ValueOf(Trim(text.substr(equals + 1))), place};
  return true;
}

class IniReader {
 public:
  explicit IniReader(AnsibleGroups& groups) : groups_(groups) {}

  void ReadLine(std::string_view line, const Place& place) {
    if (const auto heading = Heading(line)) {
      StartSection(*heading, place);
    } else if (line.starts_with('[') && !StrContains(line, "]")) {
      place.Complain("a ] is missing.");
      kind_ = "";
    } else if (kind_ == "hosts") {
      ReadHosts(line, place);
    } else if (kind_ == "children") {
      ReadChild(line, place);
    } else if (kind_ == "vars" && !Assign(line, place, groups_.Group(group_).variables)) {
      place.Complain("expected name=value here.");
    }
  }

  // A group may be declared after its use, so this waits for the file's end.
  void CheckUses() const {
    Strings names;
    int undeclared = 0;
    for (const Word& use : uses_) {
      if (groups_.Group(use.text).declared) continue;
      if (++undeclared == 1) {
        for (const auto& [name, group] : groups_.groups()) {
          if (group.declared) names.push_back(name);
        }
      }
      use.place.Complain(
          Format("no section declares {} as a group. {}", QuoteName(use.text),
                 undeclared <= kMaxSuggestions ? Suggest(use.text, names) : "Add one."));
    }
  }

 private:
  void StartSection(const std::string& heading, const Place& place) {
    const size_t colon = heading.find(':');
    group_ = heading.substr(0, colon);
    kind_ = colon == kNone ? "hosts" : heading.substr(colon + 1);
    if (group_.empty() || group_.find_first_of(" \t") != kNone ||
        !Contains(Strings{"hosts", "children", "vars"}, kind_)) {
      place.Complain("expected [group], [group:vars] or [group:children] here, with no spaces.");
      kind_ = "";
    } else if (kind_ == "vars") {
      uses_.push_back({group_, place});
    } else {
      groups_.Group(group_).declared = true;
    }
  }

  void ReadHosts(std::string_view line, const Place& place) {
    const std::vector<Word> words = ShellWords(line, place);
    if (words.empty()) return;
    if (StrContains(words[0].text, "=") || (words.size() > 1 && words[1].text == "=")) {
      return place.Complain("expected a host here. A group's variables go under [group:vars].");
    }
    AnsibleVariables variables;
    for (size_t i = 1; i < words.size(); ++i) {
      if (Assign(words[i].text, words[i].place, variables)) continue;
      words[i].place.Complain("expected name=value here. Put a value with spaces in quotes.");
    }
    groups_.AddHosts(group_, words[0].text, variables, place);
  }

  void ReadChild(std::string_view line, const Place& place) {
    const std::string child(line.substr(0, line.find_first_of(" \t#")));
    if (!IsBlank(line.substr(child.size()))) return place.Complain("expected one group here.");
    uses_.push_back({child, place});
    groups_.AddChild(group_, child, place);
  }

  AnsibleGroups& groups_;
  std::string group_ = "ungrouped";
  // Empty under a bad heading, whose lines would only give more errors.
  std::string kind_ = "hosts";
  std::vector<Word> uses_;
};

}  // namespace

bool IsAnsibleIni(std::string_view text) {
  bool has_hosts = false;
  while (!text.empty()) {
    const std::string_view line = TakeLine(text);
    if (IsBlank(line)) continue;
    if (Heading(Trim(line))) return true;
    // gpuform's own keys, short of a colon or a space, must not pass for hosts.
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
    if (IsBlank(line)) continue;
    if (line.size() > limits::kLineBytes) {
      problems.Add(number, 1, Format("this line is over {}.", HumanBytes(limits::kLineBytes)));
      continue;
    }
    const int column = static_cast<int>(line.find_first_not_of(" \t")) + 1;
    reader.ReadLine(Trim(line), {&problems, number, column});
  }
  reader.CheckUses();
}

}  // namespace gpuform::controller
