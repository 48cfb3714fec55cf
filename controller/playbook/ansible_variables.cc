#include "controller/playbook/ansible_variables.h"

#include "controller/playbook/spelling.h"

namespace gpuform::controller {
namespace {

// Variables can refer to themselves, or to each other a billion times.
constexpr int kMaxReferences = 100;
constexpr size_t kLongestValue = 1 << 16;

// Takes out the passwords, and the variables that they are made from.
void RemoveSecrets(AnsibleVariables& variables) {
  Strings secrets;
  for (const auto& [name, value] : variables) {
    if (name.starts_with("ansible_") &&
        (StrContains(name, "pass") || name.ends_with("private_key"))) {
      secrets.push_back(name);
    }
  }
  while (!secrets.empty()) {
    const auto secret = variables.extract(secrets.back());
    secrets.pop_back();
    const std::string text = secret ? secret.mapped().text.value_or("") : "";
    for (size_t open = text.find("{{"); open != std::string::npos;) {
      const size_t close = text.find("}}", open);
      const Strings words = Split(text.substr(open, close - open), "{}|()[],.~+- \t\n");
      // A filter's arguments are left, as they often name the host or the user.
      if (!words.empty()) secrets.push_back(words[0]);
      open = text.find("{{", close);
    }
  }
}

// The value with each {{ name }} replaced.
StatusOr<std::string> Expand(const AnsibleValue& value, const AnsibleVariables& variables,
                             const std::string& host, int& budget) {
  std::string_view rest = *value.text;
  if (value.literal) return *value.text;
  const auto needs_jinja = [] { return Invalid("it needs more Jinja than {{{{ name }}}}"); };
  if (StrContains(rest, "{%")) return needs_jinja();
  std::string result;
  for (size_t open = rest.find("{{"); open != std::string::npos; open = rest.find("{{")) {
    const size_t close = rest.find("}}", open);
    if (close == std::string::npos) return needs_jinja();
    const std::string name(Trim(rest.substr(open + 2, close - open - 2)));
    if (!IsWord(name, "_")) return needs_jinja();
    if (--budget < 0 || result.size() > kLongestValue) {
      return Invalid("its references go in a circle, or are too many");
    }
    result += rest.substr(0, open);
    rest.remove_prefix(close + 2);
    const auto found = variables.find(name);
    if (name == "inventory_hostname") {
      result += host;
    } else if (name == "inventory_hostname_short") {
      result += host.substr(0, host.find('.'));
    } else if (found == variables.end() || !found->second.text) {
      return Invalid("'{}' is not set, or is a list, a map or a secret", name);
    } else {
      ASSIGN_OR_RETURN(const std::string part, Expand(found->second, variables, host, budget));
      result += part;
    }
  }
  return result.append(rest);
}

// Returns false once the allowance is used up.
bool NoteUnresolved(const std::string& name, const Place& place, const std::string& why, Host& host,
                    limits::Allowance& allowance) {
  const std::string& message = host.unresolved[name] =
      Printable(Format("{}:{}:{}: gpuform cannot work out `{}` for {}: {}", place.problems->file(),
                       place.line, place.column, name, host.name, why));
  return allowance.Spend(limits::Allowance::kEntry + message.size(), place);
}

// Splits at blanks outside quotes and outside {{ }}.
Strings CommandWords(std::string_view line) {
  Strings words;
  bool in_word = false;
  bool in_braces = false;
  char quote = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (line.substr(at, 2) == "{{" || line.substr(at, 2) == "}}") in_braces = c == '{';
    if (quote == 0 && !in_braces && (c == ' ' || c == '\t' || c == '\n')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  return words;
}

// Variables are filled in after the split, so that a value stays one argument.
Strings ReadCommandVariable(const std::string& name, const AnsibleVariables& variables, Host& host,
                            limits::Allowance& allowance) {
  const auto found = variables.find(name);
  if (found == variables.end()) return {};
  const AnsibleValue& value = found->second;
  // Only its words are judged, and not the line as a whole.
  host.unresolved.erase(name);
  if (!value.text) value.place.Complain(Format("write `{}` as one line of words.", name));
  Strings words = CommandWords(value.text.value_or(""));
  for (std::string& word : words) {
    for (size_t at = word.find("${host}"); at != std::string::npos; at = word.find("${host}", at)) {
      word.replace(at, 7, host.name);
    }
    int budget = kMaxReferences;
    const auto expanded = Expand({word, value.place, value.literal}, variables, host.name, budget);
    if (!expanded.ok()) {
      NoteUnresolved(name, value.place, MessageOf(expanded.status()), host, allowance);
      return {};
    }
    word = *expanded;
    if (!allowance.Spend(limits::Allowance::kEntry + word.size(), value.place)) return {};
  }
  return words;
}

void ApplyDrain(const AnsibleVariables& variables, Host& host, limits::Allowance& allowance) {
  host.drain.before = ReadCommandVariable("gpuform_drain_before", variables, host, allowance);
  host.drain.after = ReadCommandVariable("gpuform_drain_after", variables, host, allowance);
  const Status resolved =
      host.CheckVariables({"gpuform_drain_before", "gpuform_drain_after", "gpuform_drain_timeout"});
  if (!resolved.ok()) {
    host.drain = {.problem = resolved};
    return;
  }
  const auto timeout = host.variables.find("gpuform_drain_timeout");
  if (timeout == host.variables.end()) return;
  const uint64_t seconds = ParseWhole(timeout->second).value_or(0);
  host.drain.timeout_seconds = static_cast<uint32_t>(seconds);
  if (seconds != 0 && seconds <= UINT32_MAX) return;
  variables.at(timeout->first).place.Complain("`gpuform_drain_timeout` is a number of seconds.");
}

// A login that needs Jinja is no error here, since the host may never be reached over SSH.
void ApplyLogin(const AnsibleVariables& variables, Host& host) {
  const auto first = [&](const char* name, const char* other) {
    auto found = host.variables.find(name);
    if (found == host.variables.end()) found = host.variables.find(other);
    return found == host.variables.end() ? "" : found->second;
  };
  host.ssh.user = first("ansible_ssh_user", "ansible_user");
  host.ssh.identity = first("ansible_ssh_private_key_file", "ansible_private_key_file");
  if (const std::string text = first("ansible_ssh_port", "ansible_port"); !text.empty()) {
    const uint64_t port = ParseWhole(text).value_or(0);
    host.ssh.port = port >= 1 && port <= 65535 ? static_cast<int>(port) : -1;
  }
  const auto transport = host.variables.find("gpuform_transport");
  if (transport == host.variables.end() || host.unresolved.contains(transport->first)) return;
  const std::string chosen = Lower(Trim(transport->second));
  host.over_ssh = chosen == "ssh";
  if (host.over_ssh || chosen == "agent") return;
  variables.at(transport->first).place.Complain("`gpuform_transport` must be agent or ssh.");
}

}  // namespace

void ApplyAnsibleVariables(AnsibleVariables variables, Host& host, limits::Allowance& allowance) {
  RemoveSecrets(variables);
  // As in Ansible, the older name wins where both are set.
  const auto older = variables.find("ansible_ssh_host");
  const bool has_older = older != variables.end() && older->second.text;
  const std::string address_name = has_older ? "ansible_ssh_host" : "ansible_host";
  for (const auto& [name, value] : variables) {
    // Without Ansible's own variables, the host's name and ~/.ssh/config still say how to connect.
    if (value.encrypted && !name.starts_with("ansible_") &&
        !NoteUnresolved(name, value.place, "it is encrypted", host, allowance)) {
      return;
    }
    if (!value.text) continue;
    int budget = kMaxReferences;
    const auto expanded = Expand(value, variables, host.name, budget);
    const std::string text = expanded.value_or(*value.text);
    // It is kept twice: as a label too.
    if (text != *value.text && !allowance.Spend(2 * text.size(), value.place)) return;
    host.variables[name] = text;
    if (!expanded.ok()) {
      if (!NoteUnresolved(name, value.place, MessageOf(expanded.status()), host, allowance)) return;
      continue;
    }
    if (name != address_name && name != "gpuform_port") continue;
    if (name == address_name) {
      host.address = text;
      if (text.empty() || (IsHostName(text) && std::count(text.begin(), text.end(), ':') != 1)) {
        continue;
      }
      value.place.Complain(Format(
          "`{}` is not a host name or an IP address. The agent's port goes in `gpuform_port`.",
          name));
    } else if (const uint64_t port = ParseWhole(text).value_or(0); port >= 1 && port <= 65535) {
      host.port = static_cast<int>(port);
    } else {
      value.place.Complain("`gpuform_port` must be a whole number from 1 to 65535.");
    }
  }
  host.labels = host.variables;
  ApplyLogin(variables, host);
  ApplyDrain(variables, host, allowance);
}

std::string QuoteName(const std::string& word) {
  const bool plain = IsWord(word, "._-:[]") && !GlobMatches("*pass*:*", word);
  return plain ? Format("'{}'", word) : "this";
}

}  // namespace gpuform::controller
