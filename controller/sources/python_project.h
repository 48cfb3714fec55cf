// Lists the packages of the user's own project: a pylock.toml, a uv.lock or a pyproject.toml.
#pragma once

#include "controller/sources/pylock.h"
#include "controller/sources/uv.h"

namespace gpuform::controller {

// `path` is one of `spec.projects`. A lock is taken as it is. A pyproject.toml is resolved by
// `uv pip compile`, which also gets `compile_arguments`, and keeps the versions and commits of
// `old` where it can. InvalidArgument if the project cannot be had for `target`.
StatusOr<std::vector<ProjectPackage>> ReadProject(const std::string& path, const PythonSpec& spec,
                                                  const WheelTarget& target,
                                                  const Strings& compile_arguments,
                                                  const lock::PythonPlatform& old, const Uv& uv,
                                                  WheelFinder& finder, const Cache& cache);

}  // namespace gpuform::controller
