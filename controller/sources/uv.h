// uv, run from its own wheel in the download cache, and pointed at one environment's places. It
// keeps nothing between runs, downloads no interpreter, and reads none of the user's settings for
// uv. Safe to share between threads.
#pragma once

#include <chrono>
#include <memory>

#include "controller/sources/cache.h"
#include "controller/sources/wheel_finder.h"
#include "gpuform/internal/lock.pb.h"

namespace gpuform::controller {

// The wheel of uv for a platform: of `version` if there is one, else the newest.
// InvalidArgument if there is none.
StatusOr<Wheel> FindUv(WheelFinder& finder, const std::string& platform,
                       const std::string& version);

class Uv {
 public:
  // `pin` is the wheel to run, or is empty for the newest.
  static StatusOr<std::unique_ptr<Uv>> Prepare(const lock::Wheel& pin, WheelFinder& finder,
                                               const Cache& cache);

  // Where it runs. It is removed with this object.
  const std::string& folder() const { return scratch_.path(); }

  // Returns its output. InvalidArgument if it finds that what was asked cannot be had. No error
  // shows a URL's credentials.
  StatusOr<std::string> Run(const Strings& arguments, std::chrono::seconds deadline) const;
  // Whether the controller has that X.Y.
  bool HasPython(const std::string& version) const {
    return Run({"python", "find", version}, std::chrono::minutes(1)).ok();
  }

 private:
  explicit Uv(ScratchFolder scratch) : scratch_(std::move(scratch)) {}
  Status WriteOwnIndex(WheelFinder& finder) const;
  Status SetEnvironment(WheelFinder& finder);

  ScratchFolder scratch_;
  std::string program_;
  Strings environment_;
};

}  // namespace gpuform::controller
