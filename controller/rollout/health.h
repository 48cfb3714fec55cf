// Whether a host serves, from what its agent says.
#pragma once

#include "controller/transport/agent_client.h"
#include "gpuform/internal/rollout.pb.h"

namespace gpuform::controller {

struct HostHealth {
  enum State {
    kServes,
    // Some of its services serve, and some do not.
    kServesInPart,
    kDown,
    // Another change runs on it, or was interrupted. It counts as down, but may still serve.
    kBusy,
    // It may serve, but cannot be relied on to: its login was refused, say.
    kUnknown,
  };
  State state = kServes;
  // Empty if it serves.
  std::string why;
};

// Whether the check says that a service does not serve.
bool ShowsServiceDown(const v1::Check& check);

// `status` is the agent's answer to Check. Its doctor is asked about the member's units that no
// playbook names yet.
HostHealth JudgeHealth(const v1::Report& status, const rollout::Member& member, AgentClient& agent);
// For a host whose agent could not be asked.
HostHealth HealthAfterError(const Status& error);

// Whether the node is verified, has no playbook, or only has a unit that has yet to restart.
bool IsFitToServe(const v1::Report& status);

}  // namespace gpuform::controller
