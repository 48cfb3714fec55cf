// Lengths of time, as playbooks, inventories and flags write them.
#pragma once

#include "controller/playbook/yaml.h"

namespace gpuform::controller {

// Parses a time such as 90, 90s, 20m or 1h30m. Unset unless it is from a second to a week.
std::optional<uint32_t> ParseSeconds(const std::string& text);
// Returns `fallback` if the value is absent. Reports a malformed one, and returns 0.
uint32_t ReadSeconds(const Yaml& value, uint32_t fallback);

}  // namespace gpuform::controller
