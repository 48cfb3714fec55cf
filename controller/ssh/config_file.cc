#include "controller/ssh/config_file.h"

#include <pwd.h>
#include <unistd.h>

#include <array>

#include "common/folder.h"

namespace gpuform::controller {
namespace {

constexpr int kMaxIncludeDepth = 16;
constexpr size_t kMaxConfigBytes = 16 << 20;

struct Account {
  std::string name;
  std::string home;
};

// An empty `name` means this process's user.
Account FindAccount(const std::string& name) {
  std::array<char, 16384> buffer{};
  passwd entry{};
  passwd* found = nullptr;
  if (name.empty()) {
    getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &found);
  } else {
    getpwnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found);
  }
  return found == nullptr ? Account() : Account{entry.pw_name, entry.pw_dir};
}

Error BadConfig(const std::string& where, const std::string& what) {
  return Invalid("{}: {}", where, what)
      .Id(FindingId::kSshConfig)
      .Fix("Correct that line; see `man ssh_config`.");
}

// Relative includes start at `base`.
StatusOr<ConfigFile> ReadConfig(const std::string& path, const std::string& base, int depth) {
  if (depth > kMaxIncludeDepth) return BadConfig(path, "Include goes in a circle");
  ConfigFile file;
  if (RealPath(path) == "/dev/null") return file;
  const auto text = ReadFile(path, kMaxConfigBytes);
  if (!text.ok()) return Invalid("{}", MessageOf(text.status())).Id(FindingId::kSshConfig);
  std::string_view rest = *text;
  for (int number = 1; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find('\n'), rest.size());
    const std::string_view content = Trim(rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
    if (content.empty() || content[0] == '#') continue;
    ASSIGN_OR_RETURN(ConfigLine line, ParseConfigLine(content, Format("{}:{}", path, number)));
    for (const std::string& word : line.keyword == "include" ? line.words : Strings()) {
      const std::string pattern = ExpandHome(word);
      for (const std::string& one : Glob(pattern[0] == '/' ? pattern : base + "/" + pattern)) {
        if (!FileSize(one) || IsFolder(one)) continue;
        ASSIGN_OR_RETURN(ConfigFile included, ReadConfig(one, base, depth + 1));
        line.included.push_back(std::move(included));
      }
    }
    file.push_back(std::move(line));
  }
  return file;
}

}  // namespace

StatusOr<Strings> ConfigWords(std::string_view text) {
  Strings words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (!in_word && c == '#') break;
    if (quote == 0 && (c == ' ' || c == '\t' || c == '\n')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    const char next = at + 1 < text.size() ? text[at + 1] : '\0';
    if (c == '\\' && (next == '"' || next == '\'' || next == '\\' || (next == ' ' && quote == 0))) {
      words.back() += text[++at];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) return Invalid("a quote is not closed");
  return words;
}

StatusOr<ConfigLine> ParseConfigLine(std::string_view text, const std::string& where) {
  const size_t end = std::min(text.find_first_of(" \t="), text.size());
  std::string_view rest = Trim(text.substr(end));
  if (rest.starts_with('=')) rest = Trim(rest.substr(1));
  auto words = ConfigWords(rest);
  if (!words.ok()) return BadConfig(where, MessageOf(words.status()));
  if (words->empty()) return BadConfig(where, Format("{} has no value", text.substr(0, end)));
  return ConfigLine{Lower(text.substr(0, end)), *std::move(words), std::string(rest), where};
}

StatusOr<std::vector<ConfigFile>> LoadSshConfig(const std::string& named) {
  std::vector<ConfigFile> files;
  if (named == "none") return files;
  const std::string own = ExpandHome("~/.ssh");
  if (!named.empty()) {
    ASSIGN_OR_RETURN(files.emplace_back(), ReadConfig(ExpandHome(named), own, 0));
    return files;
  }
  for (const std::string& path : Strings{own + "/config", "/etc/ssh/ssh_config"}) {
    if (!FileSize(path)) continue;
    ASSIGN_OR_RETURN(files.emplace_back(), ReadConfig(path, Parent(path), 0));
  }
  return files;
}

std::string LocalUser() {
  static const std::string kName = FindAccount("").name;
  return kName.empty() ? Environment("USER") : kName;
}

std::string ExpandHome(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  std::string home = end == 1 ? Environment("HOME") : "";
  if (home.empty()) home = FindAccount(path.substr(1, end - 1)).home;
  return home.empty() ? path : home + path.substr(end);
}

bool MatchesPatterns(const Strings& patterns, const Strings& names) {
  bool matches = false;
  for (const std::string& pattern : patterns) {
    const bool negated = pattern.starts_with('!');
    std::string glob;
    for (const char c : pattern.substr(negated ? 1 : 0)) {
      if (c == '[' || c == '\\') glob += '\\';
      glob += c;
    }
    if (!Any(names, [&](const std::string& name) { return GlobMatches(glob, name); })) continue;
    if (negated) return false;
    matches = true;
  }
  return matches;
}

}  // namespace gpuform::controller
