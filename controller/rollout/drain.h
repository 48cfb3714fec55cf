// Runs an inventory's drain commands, on the controller and never through a shell.
#pragma once

#include <functional>
#include <stop_token>

#include "controller/playbook/inventory.h"

namespace gpuform::controller {

// Gives each program its absolute path: from PATH, or else from `folder`, the inventory's.
Status FindDrainPrograms(Drain& drain, const std::string& folder);

struct DrainCall {
  std::string host;
  // For GPUFORM_ROLLOUT.
  uint32_t rollout = 0;
  // Gets each line that the command prints.
  std::function<void(const std::string&)> said;
  std::stop_token stop;
};

// Returns once the host is empty: true if gpuform drained it, false if someone else had. Cancelled
// if it was asked to stop. After an error the host may be half drained.
StatusOr<bool> DrainHost(const Drain& drain, const DrainCall& call);
Status ReturnHost(const Drain& drain, const DrainCall& call);

}  // namespace gpuform::controller
