#include "controller/ssh/target.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <map>

#include "common/process.h"

namespace gpuform::controller {
namespace {

// Defaults for ConnectTimeout and ServerAliveInterval. With ssh's own, a dead host would hang a
// command.
constexpr int kConnectSeconds = 15;
constexpr int kAliveSeconds = 15;

Error BadLine(const ConfigLine& line, const std::string& what) {
  return Invalid("{}: {}", line.where, what)
      .Id(FindingId::kSshConfig)
      .Fix("Correct that line; see `man ssh_config`.");
}

// A number, or a time such as 30s or 1m30s.
std::optional<uint64_t> ParseSshTime(const std::string& text) {
  uint64_t seconds = 0;
  for (std::string rest = Lower(text); !rest.empty();) {
    const size_t end = std::min(rest.find_first_of("smh"), rest.size());
    const auto number = ParseNumber(rest.substr(0, end));
    if (!number || *number > INT32_MAX) return std::nullopt;
    uint64_t unit_seconds = 1;
    if (rest[end] == 'm') unit_seconds = 60;
    if (rest[end] == 'h') unit_seconds = 3600;
    seconds += *number * unit_seconds;
    rest.erase(0, end + 1);
  }
  return seconds;
}

// A changed host key is never accepted, so "no" means only that new ones are.
std::string Strictness(const std::string& setting) {
  if (Contains(Strings{"no", "off", "false", "accept-new"}, setting)) return "accept-new";
  return setting == "ask" ? "ask" : "yes";
}

// Collects the configuration lines that apply to one host. As in ssh, the first value of a keyword
// wins.
class TargetResolver {
 public:
  explicit TargetResolver(Strings names) : alias_(names[0]), names_(std::move(names)) {}

  StatusOr<SshTarget> Resolve(const ConfigFile& options, const std::vector<ConfigFile>& files) {
    RETURN_IF_ERROR(Read(options));
    for (const ConfigFile& file : files) RETURN_IF_ERROR(Read(file));
    if (wants_final_) {
      fixed_hostname_ = HostName();
      names_ = {fixed_hostname_};
      for (const ConfigFile& file : files) RETURN_IF_ERROR(Read(file));
    }
    SshTarget target = Target();
    RETURN_IF_ERROR(error_);
    return target;
  }

 private:
  Status Read(const ConfigFile& file) {
    bool active = true;
    for (const ConfigLine& line : file) {
      if (line.keyword == "host") {
        active = MatchesPatterns(line.words, names_);
      } else if (line.keyword == "match") {
        ASSIGN_OR_RETURN(active, Matches(line));
      } else if (active) {
        for (const ConfigFile& included : line.included) RETURN_IF_ERROR(Read(included));
        // ProxyJump and ProxyCommand share one slot, since the first of either wins.
        const bool proxy = line.keyword == "proxyjump" || line.keyword == "proxycommand";
        lines_[proxy ? "proxy" : line.keyword].push_back(&line);
      }
    }
    return OkStatus();
  }

  StatusOr<bool> Matches(const ConfigLine& line) {
    bool all = true;
    for (size_t i = 0; i < line.words.size(); ++i) {
      const std::string& word = line.words[i];
      const bool negated = word.starts_with('!');
      const size_t equals = word.find('=');
      const std::string test = Lower(word.substr(0, equals)).substr(negated ? 1 : 0);
      bool holds = test == "all" || !fixed_hostname_.empty();
      wants_final_ |= test == "final";
      if (test != "all" && test != "final" && test != "canonical") {
        if (equals == std::string::npos && ++i == line.words.size()) {
          return BadLine(line, Format("Match {} needs a value", test));
        }
        const std::string value =
            equals == std::string::npos ? line.words[i] : word.substr(equals + 1);
        holds = all && MatchCriterionHolds(test, value, line);
      }
      all &= holds != negated;
    }
    return all;
  }

  // Evaluates one criterion of a Match line. An unknown criterion does not hold.
  bool MatchCriterionHolds(const std::string& test, const std::string& value,
                           const ConfigLine& line) {
    if (test == "host") return MatchesPatterns(Split(Lower(value), ","), {HostName()});
    if (test == "originalhost") return MatchesPatterns(Split(Lower(value), ","), {Lower(alias_)});
    if (test == "user") return MatchesPatterns(Split(value, ","), {Word("user", LocalUser())});
    if (test == "localuser") return MatchesPatterns(Split(value, ","), {LocalUser()});
    if (test == "tagged") return MatchesPatterns(Split(value, ","), {Word("tag", "")});
    if (test != "exec") return false;
    const std::string command = ExpandTokens(value, line, true);
    if (!error_.ok()) return false;
    const auto ran = Run({{"/bin/sh", "-c", command}, InheritedEnvironment()});
    return ran.ok() && ran->exit_status == 0;
  }

  const ConfigLine* First(const std::string& keyword) const {
    const auto found = lines_.find(keyword);
    return found == lines_.end() ? nullptr : found->second[0];
  }

  std::string Word(const std::string& keyword, const std::string& fallback) const {
    const ConfigLine* line = First(keyword);
    return line == nullptr ? fallback : line->words[0];
  }

  bool Flag(const std::string& keyword, bool fallback) const {
    const std::string word = Lower(Word(keyword, fallback ? "yes" : "no"));
    return word != "no" && word != "false";
  }

  int Number(const std::string& keyword, int fallback, uint64_t least, uint64_t most) {
    const ConfigLine* line = First(keyword);
    if (line == nullptr || line->words[0] == "none") return fallback;
    const auto number = ParseSshTime(line->words[0]);
    if (number && *number >= least && *number <= most) return static_cast<int>(*number);
    error_.Update(BadLine(*line, Format("'{}' is no value for {}", line->words[0], keyword)));
    return fallback;
  }

  std::string HostName() const {
    if (!fixed_hostname_.empty()) return fixed_hostname_;
    std::string name = Word("hostname", "%h");
    for (size_t at = name.find('%'); at != std::string::npos; at = name.find('%', at)) {
      const std::string value = name[at + 1] == 'h' ? alias_ : "%";
      name.replace(at, name[at + 1] == 'h' || name[at + 1] == '%' ? 2 : 1, value);
      at += value.size();
    }
    return StrContains(name, "%") ? name : Lower(name);
  }

  std::optional<std::string> Token(char letter) {
    utsname machine{};
    uname(&machine);
    const std::string local = machine.nodename;
    const std::map<char, std::string> values = {{'%', "%"},
                                                {'d', ExpandHome("~")},
                                                {'h', HostName()},
                                                {'i', std::to_string(getuid())},
                                                {'k', Word("hostkeyalias", alias_)},
                                                {'L', local.substr(0, local.find('.'))},
                                                {'l', local},
                                                {'n', alias_},
                                                {'p', Word("port", "22")},
                                                {'r', Word("user", LocalUser())},
                                                {'u', LocalUser()}};
    return values.contains(letter) ? std::optional(values.at(letter)) : std::nullopt;
  }

  // Expands %h and the like, and ${NAME}. With `for_shell`, variables are left to the shell, and a
  // value with characters that the shell would interpret is an error.
  std::string ExpandTokens(const std::string& text, const ConfigLine& line, bool for_shell) {
    std::string result;
    for (size_t at = 0; at < text.size(); ++at) {
      const size_t close = text.find('}', at);
      if (!for_shell && text.compare(at, 2, "${") == 0 && close != std::string::npos) {
        result += Environment(text.substr(at + 2, close - at - 2).c_str());
        at = close;
      } else if (text[at] != '%') {
        result += text[at];
      } else if (const auto value = Token(text[++at]); !value) {
        error_.Update(
            BadLine(line, Format("gpuform does not know the token %{}", text.substr(at, 1))));
      } else if (for_shell && text[at] != 'd' &&
                 (!IsWord(*value, "._-:@%+/") || (*value)[0] == '-')) {
        error_.Update(
            BadLine(line, Format("'{}' cannot stand for %{} in a command", *value, text[at])));
      } else {
        result += *value;
      }
    }
    return result;
  }

  // The expanded paths of the keyword's first line, or of `every` line.
  Strings Paths(const std::string& keyword, bool every, const Strings& fallback = {}) {
    Strings paths;
    if (!lines_.contains(keyword)) {
      for (const std::string& path : fallback) paths.push_back(ExpandHome(path));
      return paths;
    }
    for (const ConfigLine* line : lines_.at(keyword)) {
      for (const std::string& word : line->words) {
        if (word != "none") AddOnce(paths, ExpandHome(ExpandTokens(word, *line, false)));
      }
      if (!every) break;
    }
    return paths;
  }

  std::string AgentSocket() {
    const std::string word = Word("identityagent", "SSH_AUTH_SOCK");
    if (word == "SSH_AUTH_SOCK") return Environment("SSH_AUTH_SOCK");
    if (word[0] == '$' && word[1] != '{') return Environment(word.c_str() + 1);
    return Join(Paths("identityagent", false));
  }

  SshTarget Target() {
    SshTarget target = {
        .hostname = HostName(),
        .user = Word("user", LocalUser()),
        .port = Number("port", 22, 1, 65535),
        .identities =
            Paths("identityfile", true, {"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"}),
        .default_identities = !lines_.contains("identityfile"),
        .certificates = Paths("certificatefile", true),
        .identities_only = Flag("identitiesonly", false),
        .agent_socket = AgentSocket(),
        .keys = Flag("pubkeyauthentication", true),
        .passwords = Flag("passwordauthentication", true),
        .batch = Flag("batchmode", false),
        .user_known_hosts =
            Paths("userknownhostsfile", false, {"~/.ssh/known_hosts", "~/.ssh/known_hosts2"}),
        .global_known_hosts = Paths("globalknownhostsfile", false,
                                    {"/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"}),
        .revoked_keys = Join(Paths("revokedhostkeys", false)),
        .host_key_alias = Lower(Word("hostkeyalias", "")),
        .strictness = Strictness(Lower(Word("stricthostkeychecking", "ask"))),
        .hash_known_hosts = Flag("hashknownhosts", false),
        .connect_seconds = Number("connecttimeout", kConnectSeconds, 0, 1000000),
        .alive_seconds = Number("serveraliveinterval", kAliveSeconds, 0, 1000000),
        .alive_count = Number("serveralivecountmax", 3, 0, INT32_MAX)};
    if (target.connect_seconds == 0) target.connect_seconds = kConnectSeconds;
    const ConfigLine* proxy = First("proxy");
    if (proxy == nullptr || Lower(proxy->words[0]) == "none") return target;
    if (proxy->keyword == "proxyjump") {
      target.proxy_jump = ExpandTokens(proxy->words[0], *proxy, false);
    } else {
      target.proxy_command = ExpandTokens(proxy->rest, *proxy, true);
      target.proxy_pattern = proxy->rest;
    }
    return target;
  }

  const std::string alias_;
  Strings names_;
  std::map<std::string, std::vector<const ConfigLine*>> lines_;
  bool wants_final_ = false;
  // Set for the second pass, which `Match final` asks for.
  std::string fixed_hostname_;
  Status error_;
};

}  // namespace

std::string SshTarget::Where() const {
  return port == 22 ? hostname : Format("port {} of {}", port, hostname);
}

StatusOr<SshTarget> ResolveTarget(const Strings& names, const ConfigFile& options,
                                  const std::vector<ConfigFile>& files) {
  return TargetResolver(names).Resolve(options, files);
}

ConfigLine SshOption(const std::string& keyword, const std::string& value) {
  return {keyword, {value}, value, "the inventory"};
}

}  // namespace gpuform::controller
