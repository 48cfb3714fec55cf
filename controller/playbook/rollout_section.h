// A playbook's `rollout` section.
#pragma once

#include <optional>

#include "controller/playbook/yaml.h"
#include "gpuform/internal/rollout.pb.h"

namespace gpuform::controller {

// Errors are reported through `section`.
rollout::Policy ReadRollout(const Yaml& section);

// Parses a number of hosts such as "2", or a percentage such as "25%". Unset for zero.
std::optional<rollout::Share> ParseShare(std::string_view text);
// How many hosts `share` is out of `hosts`. A percentage is rounded down, but never to 0.
uint32_t ShareOf(const rollout::Share& share, size_t hosts);

}  // namespace gpuform::controller
