#include "common/service_command.h"

namespace gpuform {
namespace {

// Quoting makes a byte at most four, and a node records a file only up to 64 KiB.
constexpr size_t kMaxCommandBytes = 15000;

// Model servers have many harmless flags with "token" or "key" in them, so few endings count.
bool IsSecretFlag(const std::string& word) {
  std::string flag = Lower(word);
  std::ranges::replace(flag, '_', '-');
  const Strings endings =
      Split("api-key apikey --token hf-token auth-token access-token password secret", " ");
  return flag.starts_with('-') && Any(endings, [&](auto& one) { return flag.ends_with(one); });
}

// Whether the word is FLAG=VALUE or VARIABLE=VALUE, with a secret for its value.
bool AssignsSecret(const std::string& word) {
  if (!StrContains(word, "=")) return false;
  const std::string name = word.substr(0, word.find('='));
  if (name.starts_with('-')) return IsSecretFlag(name);
  return IsSecretFlag("--" + name) || name.ends_with("_TOKEN") || name.ends_with("_KEY");
}

// A word may be a whole command line, as it is after `sh -c`.
bool HoldsSecret(const std::string& word) {
  const Strings parts = Split(word, " \t\n'\"");
  return GlobMatches("*://*:*@*", word) || Any(parts, AssignsSecret) ||
         (parts.size() > 1 && Any(parts, IsSecretFlag));
}

}  // namespace

Status ValidateCommand(const Strings& command) {
  if (command.empty() || command[0].empty()) return Invalid("`command` needs a program.");
  const std::string& program = command[0];
  const bool is_path = program.starts_with('/') || program.starts_with("./");
  if (StrContains(program, " -") || (!is_path && StrContains(program, " "))) {
    return Invalid(
        "no shell splits `command`. Write each word as an item of a list, as in "
        "[vllm, serve, /srv/model].");
  }
  if (StrContains(program, "=")) {
    return Invalid(
        "`command` must start with a program, whose name has no '='. Variables go under "
        "`environment`.");
  }
  if (program.starts_with('-') || Printable(program) != program || StrContains(program, "\n"))
    return Invalid("`command` must start with the name or the path of a program.");
  const std::string all = Join(command, " ");
  if (Contains(all, '\0')) return Invalid("`command` cannot have a NUL.");
  if (all.size() > kMaxCommandBytes) {
    return Invalid("`command` is over {} bytes. Put its long arguments in a file.",
                   kMaxCommandBytes);
  }
  return OkStatus();
}

bool IsAccountName(const std::string& name) {
  // A directory service's names may have '@'.
  return IsWord(name, "._-@") && name[0] != '-' && name[0] != '.' && name.size() < 256;
}

bool IsPlainUnitPath(const std::string& path) {
  return path.starts_with('/') && !path.ends_with(' ') && Printable(path) == path &&
         path.find_first_of("\n\\") == std::string::npos;
}

std::vector<size_t> SecretWordsOf(const Strings& command) {
  std::vector<size_t> indexes;
  // A flag may take several values, as vLLM's --api-key does.
  bool is_value_of_secret = false;
  for (size_t i = 1; i < command.size(); ++i) {
    const std::string& word = command[i];
    const bool is_first_value = IsSecretFlag(command[i - 1]) && !StrContains(command[i - 1], "=");
    is_value_of_secret =
        is_first_value ? !word.starts_with("--") : is_value_of_secret && !word.starts_with('-');
    if (is_value_of_secret || HoldsSecret(word)) indexes.push_back(i);
  }
  return indexes;
}

}  // namespace gpuform
