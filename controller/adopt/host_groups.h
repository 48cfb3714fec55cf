// Groups hosts by the stacks that they were found with.
#pragma once

#include <vector>

#include "common/protocol.h"
#include "common/text.h"

namespace gpuform::controller {

// Hosts that have the same stack, and so can share a playbook.
struct HostGroup {
  Strings hosts;
  v1::Stack stack;
  // The hosts' findings, each once. If only some of the hosts have one, its `affects` names them.
  std::vector<v1::Finding> findings;
  // How the stack differs from the largest group's, a line for each difference.
  Strings differences;
};

// The largest group comes first. A host that gave no stack is in none.
std::vector<HostGroup> GroupHosts(const std::vector<HostReport>& reports);

// A line for each toolkit, bridge, environment and service.
Strings SummarizeStack(const v1::Stack& stack);

}  // namespace gpuform::controller
