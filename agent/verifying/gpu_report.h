// Adds the GPUs' health to the report of a status or a change, and remembers how they were before a
// rollout's change, so that its soak can compare them.
#pragma once

#include <optional>

#include "agent/diagnose/failed_checks.h"
#include "agent/host/layout.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// Adds the checks, the findings and the list of GPUs. A report that was verified becomes failed for
// an error, and pending for what could not be told. With `before`, only what is new does that.
void AddGpuHealth(const probe::Gpus& now, const std::optional<probe::Gpus>& before,
                  const Waivers& waivers, v1::Report& report);

// Keeps `gpus` until the next boot, unless an earlier change with the same reservation has: a
// rollout that undoes its change must not take the harm of that change for the host's usual state.
void RememberGpusBefore(const Layout& layout, const std::string& reservation, bool is_rollback,
                        const probe::Gpus& gpus);
// Unset unless the last change of this boot had that reservation.
std::optional<probe::Gpus> RecallGpusBefore(const Layout& layout, const std::string& reservation);

}  // namespace gpuform::agent
