#include "agent/inspect/dropped_variables.h"

#include "common/folder.h"

namespace gpuform::agent {
namespace {

// `patterns` are shell patterns, separated by spaces.
bool HasWordLike(const Strings& words, std::string_view patterns) {
  return Any(Split(patterns, " "), [&](const std::string& pattern) {
    return Any(words, [&](auto& word) { return GlobMatches(pattern, word); });
  });
}

// Whether the command starts its program in a fresh environment.
bool DropsVariables(const Strings& words) {
  const std::string program = BaseName(words[0]);
  // A compose file can take any variable from its caller.
  if (IsContainerEngine(program))
    return HasWordLike(words, "run start") && !HasWordLike(words, "compose --env-host*");
  if (program == "sudo") return !HasWordLike(words, "-E* --preserve-env*");
  if (program == "apptainer" || program == "singularity")
    return HasWordLike(words, "--cleanenv --containall");
  return (program == "su" || program == "runuser") && words.size() > 1 &&
         HasWordLike({words[1]}, "- -l --login");
}

// Whether the command passes on the caller's value of `name`: by `-e NAME`, by a bare NAME in an
// --env-file, or by podman's `-e PREFIX*`.
bool IsPassedOn(const Strings& words, const std::string& name) {
  for (size_t i = 1; i < words.size(); ++i) {
    std::string pattern;
    if (words[i - 1] == "--env" || GlobMatches("-*e", words[i - 1])) pattern = words[i];
    if (words[i].starts_with("--env=")) pattern = words[i].substr(6);
    if (words[i].starts_with("-e")) pattern = words[i].substr(words[i].starts_with("-e=") ? 3 : 2);
    if (GlobMatches(pattern, name)) return true;
    if (words[i - 1] != "--env-file" && !words[i].starts_with("--env-file=")) continue;
    const std::string file =
        words[i].substr(words[i].starts_with("--") ? words[i].find('=') + 1 : 0);
    if (Contains(Split(ReadFile(file).value_or(""), " \r\n"), name)) return true;
  }
  return false;
}

}  // namespace

bool IsContainerEngine(const std::string& name) {
  return name == "docker" || name == "podman" || name == "nerdctl";
}

Settings DroppedVariables(const Strings& words, const Launch& launch) {
  Settings dropped;
  if (!DropsVariables(words)) return dropped;
  for (const facts::Setting& variable : launch.environment) {
    const std::string& name = variable.name();
    const bool is_used =
        StrContains(launch.scripts, "$" + name) || StrContains(launch.scripts, "${" + name);
    const bool configures_command = HasWordLike(
        {name},
        "DOCKER_* PODMAN_* CONTAINER* NERDCTL_* APPTAINER* SINGULARITY* REGISTRY_AUTH_FILE "
        "XDG_RUNTIME_DIR *_proxy *_PROXY");
    if (!is_used && !configures_command && !IsPassedOn(words, name))
      Set(dropped, name, BaseName(words[0]), "");
  }
  return dropped;
}

}  // namespace gpuform::agent
