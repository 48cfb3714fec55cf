// `gpuform drift` and `gpuform hold`. Each node finds and explains its own drift, so these only
// ask.
#pragma once

#include <functional>

#include "controller/operations/options.h"
#include "controller/operations/user_interface.h"
#include "controller/playbook/inventory.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

// What one node says of its drift, its hold and its last check.
struct HostDrift {
  std::string host;
  v1::NodeState state;
  // If false, the state has only a report, which says why.
  bool answered = true;
};

// Has each host scan for drift now. The result is in the order of `hosts`.
StatusOr<std::vector<HostDrift>> ScanForDrift(const std::vector<Host>& hosts,
                                              const Options& options, UserInterface& user);

// Suspends automatic repair on the selected hosts for `seconds`. With 0, it resumes it.
StatusOr<std::vector<HostDrift>> HoldHosts(uint32_t seconds, const Options& options,
                                           UserInterface& user);

// Calls `on_state`, on another thread, with each selected host's state and again whenever that
// changes. It returns only if it cannot start.
Status WatchDrift(const Options& options, UserInterface& user,
                  const std::function<void(const HostDrift&)>& on_state);

}  // namespace gpuform::controller
