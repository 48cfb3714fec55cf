// Tells the packages that someone installed for their own sake from those that only came with
// others.
#pragma once

#include <set>

#include "agent/inspect/python_environment.h"

namespace gpuform::agent {

// Returns the names of the packages that no other one needs, and of those that pip was asked for.
std::set<std::string> FindAskedPackages(const PythonEnvironment& python);

}  // namespace gpuform::agent
