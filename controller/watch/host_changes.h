// What a new inventory means for the connections to its hosts.
#pragma once

#include "controller/playbook/inventory.h"

namespace gpuform::controller {

// A host's id is its index in the first inventory, or a later number if it was added since. No id
// is used twice, so a late message from a host that has been removed cannot be taken for another's.
// A host that is now reached in another way is removed, and added under a new id.
struct HostChanges {
  std::vector<size_t> removed;
  std::vector<std::pair<size_t, Host>> added;
};

}  // namespace gpuform::controller
