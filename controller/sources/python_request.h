// Between an environment and its entry in the lock, which holds no addresses.
#pragma once

#include "controller/sources/cache.h"
#include "controller/sources/wheel_finder.h"
#include "gpuform/internal/lock.pb.h"

namespace gpuform::controller {

// It changes with anything that could change the answer, but not with the order of the lines.
StatusOr<lock::PythonRequest> RequestOf(const PythonSpec& spec, const Cache& cache);

// Both take null. The second is empty where the answer has none for the controller's platform.
const lock::PythonPlatform* FindPlatform(const lock::Python* answer, const std::string& name);
lock::Wheel OwnInstaller(const lock::Python* answer);

// Whether the wheels that came from the controller's folders are what they were.
bool LocalWheelsUnchanged(const lock::Python& answer, const PythonSpec& spec, const Cache& cache);

// Gets a locked wheel into the cache, and returns how many bytes that downloaded. One that the
// controller built is built again with `uv`, and must come out the same.
StatusOr<uint64_t> FetchLocked(const lock::Wheel& pin, const PythonSpec& spec,
                               const lock::Wheel& uv, WheelFinder& finder, const Cache& cache);

}  // namespace gpuform::controller
