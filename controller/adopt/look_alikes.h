// Groups hosts by the stacks that they were found with.
#pragma once

#include <vector>

#include "common/protocol.h"

namespace gpuform::controller {

struct LookAlikes {
  Strings hosts;
  v1::Stack stack;
  // Each once. Where only some of the hosts have it, `affects` names them.
  std::vector<v1::Finding> findings;
  // From the first group, a line each.
  Strings differences;
};

// The largest group comes first. A host that gave no stack is in none.
std::vector<LookAlikes> GroupHosts(const std::vector<HostReport>& reports);

// A line for each toolkit, bridge, environment and service.
Strings Outline(const v1::Stack& stack);

}  // namespace gpuform::controller
