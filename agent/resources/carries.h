// Carries the files that users keep in an environment, such as settings and models, from its old
// tree to its new one. They are moved, so there is only ever one copy, and a rollback brings back
// their latest state.
//
// A unit that goes on running from the old tree gets forwarding links there, which lead to the
// moved files through the environment's path.
#pragma once

#include <string>

#include "common/status.h"

namespace gpuform::agent {

// Deletes the forwarding links of a tree that is to be live again, where they would lead to
// themselves.
Status RemoveForwardingLinks(const std::string& tree);

}  // namespace gpuform::agent
