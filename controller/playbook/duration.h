#pragma once

#include "controller/playbook/yaml.h"

namespace gpuform::controller {

// A time such as 90, 90s, 20m or 1h30m, from a second to a week.
std::optional<uint32_t> ParseSeconds(const std::string& text);
// `usual` serves where there is none.
uint32_t ReadSeconds(const Yaml& value, uint32_t usual);

}  // namespace gpuform::controller
