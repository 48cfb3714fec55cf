// Connects an environment in a playbook with its entry in the lock.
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

// The absolute paths of the folders and files on the controller that the environment's projects
// install, as far as they are there.
Strings ProjectSources(const lock::Python& entry, const PythonSpec& spec);

// The same for one wheel. Empty if its source is gone, or it is not a project's own.
Strings SourcesInProjects(const lock::Wheel& wheel, const PythonSpec& spec);

}  // namespace gpuform::controller
