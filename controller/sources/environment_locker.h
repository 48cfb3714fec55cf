// Locks one Python environment for every platform: its wheels, their CUDA builds, and its
// installer.
#pragma once

#include <set>

#include "controller/sources/source.h"

namespace gpuform::controller {

using Platforms = std::set<std::string>;

// Returns the environment's entry for the lock. `old` is its previous entry, or null, whose pins
// are kept where possible. If `old_is_current`, only the platforms that it lacks are resolved.
//
// A platform that is not in `needed` is marked deferred if locking it would take large downloads or
// a build. If `needed` is empty, the first platform that resolves is locked at any cost.
StatusOr<lock::Python> LockEnvironment(const PythonSpec& spec, const lock::Python* old,
                                       bool old_is_current, const Platforms& needed,
                                       Sources& sources);

}  // namespace gpuform::controller
