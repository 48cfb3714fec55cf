#include "agent/inspect/variable_barriers.h"

#include "common/folder.h"

namespace gpuform::agent {
namespace {

bool HasWordLike(const Strings& words, std::string_view patterns) {
  return Any(Split(patterns, " "), [&](const std::string& pattern) {
    return Any(words, [&](auto& word) { return GlobMatches(pattern, word); });
  });
}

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

// `-e NAME`, or a bare NAME in an --env-file, hands the caller's own value on. podman also takes
// `-e PREFIX*`.
bool IsHandedOn(const Strings& words, const std::string& name) {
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

Settings VariablesCutOff(const Strings& words, const Launch& launch) {
  Settings cut_off;
  if (!DropsVariables(words)) return cut_off;
  for (const facts::Setting& variable : launch.environment) {
    const std::string& name = variable.name();
    const bool is_used =
        StrContains(launch.scripts, "$" + name) || StrContains(launch.scripts, "${" + name);
    const bool is_its_own = HasWordLike(
        {name},
        "DOCKER_* PODMAN_* CONTAINER* NERDCTL_* APPTAINER* SINGULARITY* REGISTRY_AUTH_FILE "
        "XDG_RUNTIME_DIR *_proxy *_PROXY");
    if (!is_used && !is_its_own && !IsHandedOn(words, name))
      Set(cut_off, name, BaseName(words[0]), "");
  }
  return cut_off;
}

}  // namespace gpuform::agent
