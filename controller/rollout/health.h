// Works out whether a host serves, from what its agent reports.
#pragma once

#include <optional>

#include "controller/rollout/host_progress.h"
#include "controller/transport/agent_client.h"
#include "gpuform/internal/rollout.pb.h"

namespace gpuform::controller {

struct HostHealth {
  Health state = Health::kServing;
  // Why it is not kServing.
  std::string why;
};

// Whether the check says that a service does not serve, or could not find out that it does.
bool ShowsServiceDown(const v1::Check& check);

// `status` is the agent's answer to Check. That covers only the units of the node's own playbook,
// so the agent's doctor is asked about the member's other units.
HostHealth HealthFromStatus(const v1::Report& status, const rollout::Member& member,
                            AgentClient& agent);
// For a host that a running rollout of other records than `own` has reserved. That rollout may take
// it out of service at any moment, and `own` would not show it. Unset for any other host.
std::optional<HostHealth> ReservedElsewhere(const v1::Report& status, const v1::RecordsMark& own);
// The health of a host whose agent could not be asked.
HostHealth HealthFromError(const Status& error);

// Whether the node is verified, has no playbook, or only has a unit that has yet to restart.
bool IsFitToServe(const v1::Report& status);

}  // namespace gpuform::controller
