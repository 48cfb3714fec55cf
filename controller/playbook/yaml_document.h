// The one way from text to yaml-cpp's nodes. It refuses what yaml-cpp would misread or never
// finish, and whatever is past the limits once its aliases are expanded. So a reader may follow
// every alias.
#pragma once

#include <yaml-cpp/yaml.h>

#include <optional>
#include <string>

#include "controller/playbook/yaml.h"

namespace gpuform::controller {

// Most of an Ansible file is not for gpuform, so odd characters in it are no mistake.
enum class Dialect { kOwn, kAnsible };

// The text's one document, which is null if there is none. Unset after a complaint, which quotes
// nothing from the text.
std::optional<YAML::Node> ParseYaml(const std::string& text, Dialect dialect, Problems& problems);

}  // namespace gpuform::controller
