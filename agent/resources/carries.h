// The files that users keep in an environment, such as settings and models, follow it from one tree
// to the next. They are moved, so there is only ever one copy, and a rollback has them as they are
// then.
#pragma once

#include <string>

#include "common/status.h"

namespace gpuform::agent {

// Of a tree that is to be live again, where they would lead to themselves.
Status RemoveForwardingLinks(const std::string& tree);

}  // namespace gpuform::agent
