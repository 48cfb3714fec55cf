// Finds the exact files that an environment needs on one platform. uv chooses the versions.
#pragma once

#include "controller/sources/uv.h"
#include "controller/sources/wheel_archive.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {

struct Resolved {
  // Its name, version, source and who needs it.
  lock::Wheel pin;
  Wheel file;
};

class PythonResolver {
 public:
  // It keeps the versions and files of `old` where it can; that may be empty. Without `needed` it
  // spends little, and says ResourceExhausted or DeadlineExceeded in place of spending more.
  PythonResolver(const PythonSpec& spec, const std::string& platform,
                 const lock::PythonPlatform& old, bool needed, const Uv& uv, WheelFinder& finder,
                 const Cache& cache)
      : spec_(spec),
        target_{platform, spec.version, spec.glibc},
        old_(old),
        needed_(needed),
        uv_(uv),
        finder_(finder),
        cache_(cache) {}

  // Sorted by name. InvalidArgument if the platform cannot have what was asked for. Call it once.
  StatusOr<std::vector<Resolved>> Resolve();

 private:
  // The lines for uv, with each URL or path replaced by a local wheel.
  StatusOr<Strings> Stage(const std::vector<PythonRequirement>& requirements);
  Status Compile(const Strings& lines, const Strings& options);
  Status ReadLine(const std::string& line);
  // Leaves `file` as the source archive where there is no wheel. Safe to call from many threads.
  Status FindFile(Resolved& package);
  // `files` are all of the pinned version, and none is a wheel that suits.
  StatusOr<const Wheel*> SourceToBuild(const lock::Wheel& pin,
                                       const std::vector<Wheel>& files) const;
  Status Build(Resolved& package);

  const PythonSpec& spec_;
  const WheelTarget target_;
  const lock::PythonPlatform& old_;
  const bool needed_;
  const Uv& uv_;
  WheelFinder& finder_;
  const Cache& cache_;
  // By the hash that is in the path which uv is given.
  std::map<std::string, Resolved> staged_;
  std::map<std::string, Resolved> packages_;
};

// From uv's "torch==2.9.1  # via -r asked, sglang"; or, with no version, "torch @ file:///...".
std::optional<lock::Wheel> ReadUvPin(const std::string& line);

// How much of a wheel may be downloaded to lock it.
WheelArchive::Policy LockPolicy(bool needed);

}  // namespace gpuform::controller
