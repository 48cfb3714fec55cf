// Mends the agent of a host that is or was enrolled, over SSH.
#pragma once

#include <functional>

#include "common/text.h"
#include "controller/playbook/inventory.h"

namespace gpuform::controller {

// Sentences with no full stop. Both are empty for a healthy agent, and for a host that never had
// one.
struct AgentNeeds {
  // Such as "start gpuform-agent.service, which is stopped".
  Strings mends;
  // What this controller cannot mend, and why.
  Strings left;
};

// Both are safe to call from many threads. An error is a failure to log in, or to mend.
struct AgentCare {
  // Changes nothing.
  std::function<StatusOr<AgentNeeds>(const Host&)> examine;
  // Examines again, mends, and proves the connection. Returns what it did and what it left.
  std::function<StatusOr<AgentNeeds>(const Host&)> mend;
};

}  // namespace gpuform::controller
