#pragma once

#include "controller/playbook/yaml.h"

namespace gpuform {

// Reads a time such as 90, 90s, 20m or 1h30m. `usual` serves where there is none.
uint32_t ReadSeconds(const Yaml& value, uint32_t usual);

}  // namespace gpuform
