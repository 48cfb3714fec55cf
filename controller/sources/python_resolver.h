// Finds the exact files that an environment needs on one platform. uv chooses the versions.
#pragma once

#include "controller/sources/pylock.h"
#include "controller/sources/uv.h"
#include "controller/sources/wheel_archive.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {

// One package of a resolution, and the file that provides it.
struct ResolvedPackage {
  // Has the name, version, source and dependents. The hash, sizes and CUDA build are not set yet.
  lock::Wheel pin;
  Wheel file;
  // One of the environment's projects chose it.
  bool from_project = false;
};

class PythonResolver {
 public:
  // Keeps the versions and files of `old`, which may be empty, where it can. Unless the platform is
  // `needed`, it fails with ResourceExhausted or DeadlineExceeded in place of making a large
  // download or a build. The references must outlive it.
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
  StatusOr<std::vector<ResolvedPackage>> Resolve();

 private:
  // Turns a URL, a path or a repository into a wheel, which it builds if need be. A repository is
  // built at its pinned commit, else at `commit`, else at its revision.
  StatusOr<ResolvedPackage> ResolveDirect(const PythonRequirement& requirement,
                                          std::string commit = "");
  // Returns the lines for uv. Each URL or path is first fetched or built into a local wheel.
  StatusOr<Strings> PrepareLines(const std::vector<PythonRequirement>& requirements);
  // What every `uv pip compile` gets: the hosts' platform, and `exclude_newer`.
  Strings TargetOptions() const;
  // Says so if uv has failed because `exclude_newer` left it nothing of an index to choose from.
  Status ExplainMissingUploadTimes(const Status& failure);
  // Runs `uv pip compile`, and adds what it chose to `packages_`.
  Status Compile(const Strings& lines, const Strings& options);
  // The same, without their dependencies.
  Status CompileAlone(const Strings& lines);
  // Writes `lines` to a file, and adds the option `--name` for it to `options_`.
  Status AddListOption(const char* name, const Strings& lines);
  Status AddPinnedPackage(const std::string& line);
  // Adds the packages of the project at `path` to `packages_`. `lines` are resolved with them.
  Status AddProject(const std::string& path, const Strings& lines);
  // Has the last resolution bring what the extras need that `packages` asks of a lock's package.
  Status AddExtrasOf(const ResolvedPackage& package);
  // Refuses a line of `packages` that a project's pin does not meet.
  Status RequireAgreementWithProjects() const;
  StatusOr<ResolvedPackage> ResolveProjectPackage(const std::string& path,
                                                  const ProjectPackage& listed);
  // Chooses the file of a pinned version: the best wheel, else its source archive. Safe to call
  // from many threads.
  Status FindFile(ResolvedPackage& package);
  // Picks the source archive among `files`, which are of the pinned version and include no
  // compatible wheel. Fails if building it is unwise or impossible.
  StatusOr<const Wheel*> SourceToBuild(const lock::Wheel& pin,
                                       const std::vector<Wheel>& files) const;
  // Looks for a file of a project's lock in the environment's own locations, which may be a mirror
  // or need a login. Failing that, it keeps the address that the project gives.
  void PreferOwnLocation(ResolvedPackage& package);
  Status BuildFromSource(ResolvedPackage& package);
  Status RequireFittingBuild(const ResolvedPackage& package) const;

  const PythonSpec& spec_;
  const WheelTarget target_;
  const lock::PythonPlatform& old_;
  const bool needed_;
  const Uv& uv_;
  WheelFinder& finder_;
  const Cache& cache_;
  // For `uv pip compile`.
  Strings options_;
  // The packages given by URL or path, by their hash, which is part of the path that uv prints.
  std::map<std::string, ResolvedPackage> staged_;
  std::map<std::string, ResolvedPackage> packages_;
  // Requirements that follow from the projects, and are resolved with `packages`.
  std::map<std::string, std::string> lines_by_name_;
};

// Parses a line of uv's output, such as "torch==2.9.1  # via -r packages, sglang". For "torch @
// file:///..." the version is empty. Unset for a line that pins nothing.
std::optional<lock::Wheel> ReadUvPin(const std::string& line);

// How much of a wheel may be downloaded to lock it.
WheelArchive::Policy DownloadPolicyForLocking(bool needed);

}  // namespace gpuform::controller
