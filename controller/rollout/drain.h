// Runs an inventory's drain commands, on the controller and never through a shell.
#pragma once

#include <functional>
#include <stop_token>

#include "controller/playbook/inventory.h"

namespace gpuform::controller {

// Gives each of the drain's programs its absolute path: from PATH, or else from `folder`, which is
// the inventory's. Refused if one is not found.
Status FindDrainPrograms(Drain& drain, const std::string& folder);

// What one run of a drain command is for.
struct DrainCall {
  // For GPUFORM_HOST.
  std::string host;
  // For GPUFORM_ROLLOUT.
  uint32_t rollout = 0;
  // Gets each line that the command prints.
  std::function<void(const std::string&)> on_line;
  std::stop_token stop;
};

// Runs the `before` command, and returns once the host has no work: true if gpuform drained it,
// false if someone else had. Cancelled if it was asked to stop. After an error the host may be half
// drained.
StatusOr<bool> DrainHost(const Drain& drain, const DrainCall& call);
// Runs the `after` command. After an error the host must be taken to be still drained.
Status ReturnHost(const Drain& drain, const DrainCall& call);

}  // namespace gpuform::controller
