// The places that make up gpuform itself on a node, which no playbook may name.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/text.h"

namespace gpuform::agent {

// Its settings and policy, its state, its store and its units, with links resolved.
Strings OwnPlaces(const Layout& layout);

// The one of `places` that holds `place` or lies in it, or "".
std::string OverlapOf(const Strings& places, const std::string& place);

}  // namespace gpuform::agent
