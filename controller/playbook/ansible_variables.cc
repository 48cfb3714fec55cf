#include "controller/playbook/ansible_variables.h"

#include "controller/playbook/quote_state.h"
#include "controller/playbook/scalars.h"
#include "controller/playbook/store_location.h"

namespace gpuform::controller {
namespace {

// Bounds on expanding one value. Variables can refer to themselves, or multiply each other's text.
constexpr int kMaxReferences = 100;
constexpr size_t kMaxValueBytes = 1 << 16;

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

// Returns the value with each {{ name }} replaced. The error says why only Ansible could do that.
StatusOr<std::string> Expand(const AnsibleValue& value, const AnsibleVariables& variables,
                             const std::string& host, int& references_left) {
  const std::string text = value.text.value_or("");
  if (value.literal) return text;
  std::string_view rest = text;
  const auto needs_jinja = [] { return Invalid("it needs more Jinja than {{{{ name }}}}"); };
  if (StrContains(rest, "{%")) return needs_jinja();
  std::string result;
  for (size_t open = rest.find("{{"); open != std::string::npos; open = rest.find("{{")) {
    const size_t close = rest.find("}}", open);
    if (close == std::string::npos) return needs_jinja();
    const std::string name(Trim(rest.substr(open + 2, close - open - 2)));
    if (!IsWord(name, "_")) return needs_jinja();
    if (--references_left < 0 || result.size() > kMaxValueBytes) {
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
      ASSIGN_OR_RETURN(const std::string part,
                       Expand(found->second, variables, host, references_left));
      result += part;
    }
  }
  return result.append(rest);
}

// Records why a variable has no value for `host`. Returns false once the memory budget is used up.
bool MarkUnresolved(const std::string& name, const FilePosition& place, const std::string& why,
                    Host& host, limits::MemoryBudget& budget) {
  const std::string& message = host.unresolved[name] =
      Printable(Format("{}:{}:{}: gpuform cannot work out `{}` for {}: {}", place.problems->file(),
                       place.line, place.column, name, host.name, why));
  return budget.Spend(limits::MemoryBudget::kBytesPerEntry + message.size(), place);
}

// Splits at blanks outside quotes and outside {{ }}.
Strings CommandWords(std::string_view line) {
  Strings words;
  bool in_word = false;
  bool in_braces = false;
  QuoteState quotes;
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (line.substr(at, 2) == "{{" || line.substr(at, 2) == "}}") in_braces = c == '{';
    if (!quotes.inside() && !in_braces && (c == ' ' || c == '\t' || c == '\n')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (!quotes.Toggle(c)) {
      words.back() += c;
    }
  }
  return words;
}

// Returns the words of a drain command. Variables are filled in after the line is split, so that a
// value with spaces stays one argument.
Strings ReadCommandVariable(const std::string& name, const AnsibleVariables& variables, Host& host,
                            limits::MemoryBudget& budget) {
  const auto found = variables.find(name);
  if (found == variables.end()) return {};
  const AnsibleValue& value = found->second;
  // Each word is expanded by itself below, so a failure to expand the whole line does not count.
  host.unresolved.erase(name);
  if (!value.text) value.place.AddError(Format("write `{}` as one line of words.", name));
  Strings words = CommandWords(value.text.value_or(""));
  for (std::string& word : words) {
    for (size_t at = word.find("${host}"); at != std::string::npos; at = word.find("${host}", at)) {
      word.replace(at, 7, host.name);
    }
    int references_left = kMaxReferences;
    const auto expanded =
        Expand({word, value.place, value.literal}, variables, host.name, references_left);
    if (!expanded.ok()) {
      MarkUnresolved(name, value.place, MessageOf(expanded.status()), host, budget);
      return {};
    }
    word = *expanded;
    if (!budget.Spend(limits::MemoryBudget::kBytesPerEntry + word.size(), value.place)) return {};
  }
  return words;
}

void ApplyDrain(const AnsibleVariables& variables, Host& host, limits::MemoryBudget& budget) {
  host.drain.before = ReadCommandVariable("gpuform_drain_before", variables, host, budget);
  host.drain.after = ReadCommandVariable("gpuform_drain_after", variables, host, budget);
  const Status resolved =
      host.CheckVariables({"gpuform_drain_before", "gpuform_drain_after", "gpuform_drain_timeout"});
  if (!resolved.ok()) {
    host.drain = {.problem = resolved};
    return;
  }
  const auto timeout = host.variables.find("gpuform_drain_timeout");
  if (timeout == host.variables.end()) return;
  const uint64_t seconds = ParseWholeNumber(timeout->second).value_or(0);
  host.drain.timeout_seconds = static_cast<uint32_t>(seconds);
  if (seconds != 0 && seconds <= UINT32_MAX) return;
  variables.at(timeout->first).place.AddError("`gpuform_drain_timeout` is a number of seconds.");
}

void ApplyAddress(const std::string& name, const std::string& text, const FilePosition& place,
                  Host& host) {
  host.address = text;
  if (text.empty() || IsHostWithoutPort(text)) return;
  place.AddError(Format(
      "`{}` is not a host name or an IP address. The agent's port goes in `gpuform_port`.", name));
}

void ApplyAgentPort(const std::string& text, const FilePosition& place, Host& host) {
  const uint64_t port = ParseWholeNumber(text).value_or(0);
  if (port < 1 || port > 65535) {
    return place.AddError("`gpuform_port` must be a whole number from 1 to 65535.");
  }
  host.port = static_cast<int>(port);
}

// Takes the variable out of the host's, which become labels that others see: it may hold a login.
void ApplyStore(const AnsibleVariables& variables, Host& host) {
  const auto given = variables.find("gpuform_artifacts");
  if (given == variables.end()) return;
  const auto text = host.variables.extract(given->first);
  if (!text || host.unresolved.contains(given->first)) return;
  const auto store = ReadStoreSetting(text.mapped());
  if (!store.ok())
    given->second.place.AddError("`gpuform_artifacts`: " + MessageOf(store.status()));
  host.artifacts = store.value_or("");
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
    const uint64_t port = ParseWholeNumber(text).value_or(0);
    host.ssh.port = port >= 1 && port <= 65535 ? static_cast<int>(port) : -1;
  }
  const auto transport = host.variables.find("gpuform_transport");
  if (transport == host.variables.end() || host.unresolved.contains(transport->first)) return;
  const std::string chosen = Lower(Trim(transport->second));
  host.over_ssh = chosen == "ssh";
  if (host.over_ssh || chosen == "agent") return;
  variables.at(transport->first).place.AddError("`gpuform_transport` must be agent or ssh.");
}

}  // namespace

void ApplyAnsibleVariables(AnsibleVariables variables, Host& host, limits::MemoryBudget& budget) {
  RemoveSecrets(variables);
  // As in Ansible, the older name wins where both are set.
  const auto older = variables.find("ansible_ssh_host");
  const bool has_older = older != variables.end() && older->second.text;
  const std::string address_name = has_older ? "ansible_ssh_host" : "ansible_host";
  for (const auto& [name, value] : variables) {
    // An encrypted ansible_* variable counts as not set: the host's name and ~/.ssh/config may
    // still be enough to connect.
    if (value.encrypted && !name.starts_with("ansible_") &&
        !MarkUnresolved(name, value.place, "it is encrypted", host, budget)) {
      return;
    }
    if (!value.text) continue;
    int references_left = kMaxReferences;
    const auto expanded = Expand(value, variables, host.name, references_left);
    const std::string text = expanded.value_or(*value.text);
    // The expanded text is kept twice, as a variable and as a label.
    if (text != *value.text && !budget.Spend(2 * text.size(), value.place)) return;
    host.variables[name] = text;
    if (!expanded.ok()) {
      if (!MarkUnresolved(name, value.place, MessageOf(expanded.status()), host, budget)) return;
      continue;
    }
    if (name == address_name) ApplyAddress(name, text, value.place, host);
    if (name == "gpuform_port") ApplyAgentPort(text, value.place, host);
  }
  ApplyStore(variables, host);
  host.labels = host.variables;
  ApplyLogin(variables, host);
  ApplyDrain(variables, host, budget);
}

bool IsSafeToQuote(const std::string& word) {
  return IsWord(word, "._-:[]") && !GlobMatches("*pass*:*", word);
}

std::string QuoteName(const std::string& word) {
  return IsSafeToQuote(word) ? Format("'{}'", word) : "this";
}

}  // namespace gpuform::controller
