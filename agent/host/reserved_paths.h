// The paths that make up gpuform itself on a node. No playbook may name them, or it could change
// the policy that limits it.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/text.h"

namespace gpuform::agent {

// Returns the paths of its settings, policy, certificates, state, store and unit.
Strings ReservedPaths(const Layout& layout);

// Returns the first of `places` that contains `place` or lies inside it, or "".
std::string FindOverlap(const Strings& places, const std::string& place);

}  // namespace gpuform::agent
