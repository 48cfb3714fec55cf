// Connects an environment in a playbook with its entry in the lock. The lock holds no addresses, so
// a locked wheel is looked up again by its file name.
#pragma once

#include "controller/sources/cache.h"
#include "controller/sources/wheel_finder.h"
#include "gpuform/internal/lock.pb.h"

namespace gpuform::controller {

// The key of the environment's entry. It changes with anything that could change the resolution,
// but not with the order of the playbook's lines.
StatusOr<lock::PythonRequest> PythonRequestOf(const PythonSpec& spec, const Cache& cache);

// Returns the entry's platform of that name, or null. `entry` may be null.
const lock::PythonPlatform* FindPlatform(const lock::Python* entry, const std::string& name);
// The pinned uv that runs on the controller's platform. Empty if there is none, or `entry` is null.
lock::Wheel ControllerInstaller(const lock::Python* entry);

// Whether the wheels that came from the controller's folders still have their locked hashes.
bool LocalWheelsUnchanged(const lock::Python& entry, const PythonSpec& spec, const Cache& cache);

// Gets a locked wheel into the cache, and returns how many bytes that downloaded. One that the
// controller built is built again with `uv`, and must come out the same.
StatusOr<uint64_t> FetchLocked(const lock::Wheel& pin, const PythonSpec& spec,
                               const lock::Wheel& uv, WheelFinder& finder, const Cache& cache);

}  // namespace gpuform::controller
