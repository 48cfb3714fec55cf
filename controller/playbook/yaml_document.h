// The one way from text to yaml-cpp's nodes. It refuses what yaml-cpp would misread or never
// finish, and whatever is past the limits once its aliases are expanded. So a reader may follow
// every alias.
#pragma once

#include <yaml-cpp/yaml.h>

#include <optional>
#include <string>

#include "controller/playbook/yaml.h"

namespace gpuform {

// The text's one document, which is null if there is none. Unset after a complaint, which quotes
// nothing from the text. `advice` follows an error of syntax.
std::optional<YAML::Node> ParseYaml(const std::string& text, std::string_view advice,
                                    Problems& problems);

}  // namespace gpuform
