#include "controller/playbook/ansible_variables.h"

namespace gpuform {
namespace {

// Variables can refer to themselves, or to each other a billion times.
constexpr int kMostReferences = 100;
constexpr size_t kLongestValue = 1 << 16;

// Takes out the passwords, and the variables that they are made from.
void RemoveSecrets(AnsibleVariables& variables) {
  Strings secrets;
  for (const auto& [name, value] : variables) {
    if (name.starts_with("ansible_") && (Mentions(name, "pass") || name.ends_with("private_key"))) {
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
  if (Mentions(rest, "{%")) return needs_jinja();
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

}  // namespace

void ApplyAnsibleVariables(AnsibleVariables variables, Host& host) {
  RemoveSecrets(variables);
  // As in Ansible, the older name wins where both are set.
  const auto older = variables.find("ansible_ssh_host");
  const bool has_older = older != variables.end() && older->second.text;
  const std::string address_name = has_older ? "ansible_ssh_host" : "ansible_host";
  for (const auto& [name, value] : variables) {
    if (!value.text) continue;
    int budget = kMostReferences;
    const auto expanded = Expand(value, variables, host.name, budget);
    const std::string text = expanded.value_or(*value.text);
    host.variables[name] = text;
    if (name != address_name && name != "gpuform_port") continue;
    if (!expanded.ok()) {
      value.place.Complain(Format("gpuform cannot work out `{}`: {}. Write the value itself.", name,
                                  MessageOf(expanded.status())));
    } else if (name == address_name) {
      host.address = text;
      if (text.empty() || (IsHostName(text) && std::count(text.begin(), text.end(), ':') != 1)) {
        continue;
      }
      value.place.Complain(Format(
          "`{}` is not a host name or an IP address. The agent's port goes in `gpuform_port`.",
          name));
    } else if (const uint64_t port = ParseNumber(text).value_or(0); port >= 1 && port <= 65535) {
      host.port = static_cast<int>(port);
    } else {
      value.place.Complain("`gpuform_port` must be a whole number from 1 to 65535.");
    }
  }
  host.labels = host.variables;
}

std::string QuoteName(const std::string& word) {
  const bool plain = IsWord(word, "._-:[]") && !GlobMatches("*pass*:*", word);
  return plain ? Format("'{}'", word) : "this";
}

}  // namespace gpuform
