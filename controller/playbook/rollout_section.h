// A playbook's `rollout` section.
#pragma once

#include <optional>

#include "controller/playbook/yaml.h"
#include "gpuform/internal/rollout.pb.h"

namespace gpuform::controller {

rollout::Policy ReadRollout(const Yaml& section);

// Reads "2" or "25%".
std::optional<rollout::Share> ParseShare(std::string_view text);
// That share of so many hosts, rounded down, but at least 1.
uint32_t ShareOf(const rollout::Share& share, size_t hosts);

}  // namespace gpuform::controller
