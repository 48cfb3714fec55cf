// Runs uv from its wheel in the download cache, pointed at one environment's package locations. It
// keeps nothing between runs. Unless a call says otherwise, it downloads no interpreter and ignores
// the user's settings for uv.
// Safe to share between threads.
#pragma once

#include <chrono>
#include <memory>

#include "controller/playbook/yaml.h"
#include "controller/sources/cache.h"
#include "controller/sources/wheel_finder.h"
#include "gpuform/internal/lock.pb.h"

namespace gpuform::controller {

// The wheel of uv for a platform: of `version` if there is one, else the newest.
// InvalidArgument if there is none.
StatusOr<Wheel> FindUv(WheelFinder& finder, const std::string& platform,
                       const std::string& version);

// Fetches the newest uv that meets `specifier`, and returns its path.
StatusOr<std::string> FetchUvProgram(const std::string& specifier, WheelFinder& finder,
                                     const Cache& cache);

class Uv {
 public:
  // Fetches and unpacks uv. `pin` is the wheel to run, or is empty for the newest known version.
  static StatusOr<std::unique_ptr<Uv>> Prepare(const lock::Wheel& pin, WheelFinder& finder,
                                               const Cache& cache);

  // uv's working folder, which is removed with this object.
  const std::string& folder() const { return scratch_.path(); }

  // Returns uv's output. InvalidArgument if uv finds that the request cannot be met. No error shows
  // a URL's credentials. `variables` replace those that uv would get, and an empty one is unset.
  // `program` is another uv to run in place of its own.
  StatusOr<std::string> Run(const Strings& arguments, std::chrono::seconds deadline,
                            const Variables& variables = {}, const std::string& program = "") const;
  // Whether uv finds a Python of that X.Y on the controller.
  bool HasPython(const std::string& version) const {
    return Run({"python", "find", version}, std::chrono::minutes(1)).ok();
  }

 private:
  explicit Uv(ScratchFolder scratch) : scratch_(std::move(scratch)) {}
  Status WritePinnedProjectsIndex(WheelFinder& finder) const;
  Status SetEnvironment(WheelFinder& finder);

  ScratchFolder scratch_;
  std::string program_;
  Strings environment_;
};

}  // namespace gpuform::controller
