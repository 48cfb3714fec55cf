// Converts a Schedule to and from the record that rollouts.db holds. The record spells a host's
// states as separate flags, and no other code needs to know that.
#pragma once

#include <optional>

#include "controller/rollout/schedule.h"
#include "gpuform/internal/rollout.pb.h"

namespace gpuform::controller {

// Loses nothing: FromRecord gives back an equal schedule.
rollout::Schedule ToRecord(const Schedule& schedule);

// Ignores a flag that has no meaning beside the others, such as `excused` without `failed`. Unset
// if the record names a state or a budget that does not exist.
std::optional<Schedule> FromRecord(const rollout::Schedule& record);

}  // namespace gpuform::controller
