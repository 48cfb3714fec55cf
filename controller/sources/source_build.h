// Builds a source package into a wheel on the controller, since nodes get only wheels.
#pragma once

#include "controller/sources/uv.h"

namespace gpuform::controller {

// `source` is an archive or a local folder, and gets its hash filled in. The wheel stays in the
// cache, and is reused for the same source and `python`. If the controller lacks that Python,
// another is used, which is enough for a package that compiles nothing. A package that takes
// its version from git gets `locked_version`, if that is given.
StatusOr<Wheel> BuildWheel(Wheel& source, const std::string& python, const Uv& uv,
                           const Cache& cache, const std::string& locked_version = "");

// The same for a git repository. `commit` is the one to build, or is empty for the requirement's
// own revision; it is then filled in.
StatusOr<Wheel> BuildWheelFromGit(const PythonRequirement& repository, std::string& commit,
                                  const std::string& python, const Uv& uv, const Cache& cache);
// Stands for a repository's source in the lock and in the cache.
std::string HashOfCommit(const PythonRequirement& repository, const std::string& commit);
// The commit that `old` has for a repository, or "". A branch keeps its commit until an upgrade.
std::string PinnedCommit(const lock::PythonPlatform& old, const PythonRequirement& repository);

}  // namespace gpuform::controller
