// Fetches what the lock pins for one environment on one platform. The lock holds no addresses, so a
// file is looked up again by its name, and one that the controller built is built again.
#pragma once

#include <mutex>

#include "controller/sources/python_resolver.h"

namespace gpuform::controller {

// Safe to call from many threads. `finder` and `cache` must outlive it.
class LockedWheels {
 public:
  LockedWheels(PythonSpec spec, const lock::Python& entry, const std::string& platform,
               WheelFinder& finder, const Cache& cache);

  // These get a file into the cache, and return how many bytes that downloaded.
  StatusOr<uint64_t> Fetch(const lock::Wheel& pin);
  StatusOr<uint64_t> Fetch(const lock::Interpreter& pin);

  // Downloads the newest standalone build of the environment's Python.
  StatusOr<lock::Interpreter> PinInterpreter(bool needed);

 private:
  StatusOr<Wheel> FindOrBuild(const lock::Wheel& pin);
  // Reads the environment's projects again, once, for a file that only they can locate.
  StatusOr<Wheel> FindInProjects(const lock::Wheel& pin);

  const PythonSpec spec_;
  const lock::PythonPlatform locked_;
  const lock::Wheel uv_pin_;
  WheelFinder& finder_;
  const Cache& cache_;
  std::mutex mutex_;
  std::optional<StatusOr<std::vector<ResolvedPackage>>> resolved_again_;
};

}  // namespace gpuform::controller
