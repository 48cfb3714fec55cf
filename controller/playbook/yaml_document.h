// The only place where text is parsed into yaml-cpp's nodes. It refuses what yaml-cpp would misread
// or loop on, and whatever is over the limits once aliases are expanded. So callers may follow
// every alias.
#pragma once

#include <yaml-cpp/yaml.h>

#include <optional>
#include <string>

#include "controller/playbook/yaml.h"

namespace gpuform::controller {

// In gpuform's own files, invisible spaces and invalid escapes are errors. Most of an Ansible file
// is not meant for gpuform, so there they are allowed.
enum class Dialect { kOwn, kAnsible };

// Returns the text's one document, or a null node if it has none. Unset after adding an error to
// `problems`. That error quotes nothing from the text, which may hold passwords.
std::optional<YAML::Node> ParseYaml(const std::string& text, Dialect dialect, Problems& problems);

}  // namespace gpuform::controller
