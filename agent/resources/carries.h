// The files that users keep in an environment, such as settings and models, follow it from one tree
// to the next. They are moved, so there is only ever one copy, and a rollback has them as they are
// then.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Adds a carry for each environment that gets another tree, and says in the plan what stays behind
// in a tree that has no successor.
Status PlanCarries(Draft& draft);

// Lists the carries' paths as they are now. Their trees must have been built. A file that the new
// tree has too stays behind, with a warning.
Status ListCarries(Draft& draft);

// Of a tree that is to be live again, where they would lead to themselves.
Status RemoveForwardingLinks(const std::string& tree);

// Both are durable, and the second is safe to repeat.
Status Carry(const stored::Carry& carry);
Status CarryBack(const stored::Carry& carry);

}  // namespace gpuform::agent
