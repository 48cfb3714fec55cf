#include "controller/sources/source_build.h"

#include <filesystem>

#include "common/sha256.h"
#include "common/url.h"
#include "controller/sources/git_checkout.h"
#include "controller/sources/source_files.h"
#include "controller/sources/wheel_archive.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

// Kernels can take hours to compile.
constexpr std::chrono::hours kBuildDeadline{12};

// Copies a source archive or folder, since a build leaves files in the folder that it runs in.
Status CopySource(const std::string& from, const std::string& to) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!IsFolder(from)) {
    fs::copy_file(from, to, error);
    return error ? Status(Failed("cannot copy {}: {}", from, error.message())) : OkStatus();
  }
  ASSIGN_OR_RETURN(const Strings files, SourceFiles(from));
  for (const std::string& file : files) {
    const std::string path = Format("{}/{}", from, file);
    const std::string copy = Format("{}/{}", to, file);
    RETURN_IF_ERROR(MakeFolders(Parent(copy)));
    const bool to_file = FileSize(path) && !IsFolder(path);
    fs::copy(path, copy, to_file ? fs::copy_options::none : fs::copy_options::copy_symlinks, error);
    if (error) return Failed("cannot copy {}: {}", path, error.message());
  }
  // Many packages take their version from git.
  if (Exists(from + "/.git")) fs::create_symlink(from + "/.git", to + "/.git", error);
  return OkStatus();
}

Wheel CachedWheel(const std::string& sha256, const std::string& file, const Cache& cache) {
  Wheel wheel = {.file = file, .address = {ToUrl(cache.Path(sha256))}, .sha256 = sha256};
  ReadFileName(wheel);
  return wheel;
}

// The file that names the wheel which was built from a source.
std::string BuildMemoOf(const std::string& source_sha256, const std::string& python,
                        const Cache& cache) {
  return Format("{}.built-{}", cache.Path(source_sha256), python);
}

std::optional<Wheel> EarlierBuild(const std::string& memo, const Cache& cache) {
  const Strings known = Split(ReadFile(memo).value_or(""), " ");
  if (known.size() != 2 || !IsSha256(known[0]) ||
      Sha256OfFile(cache.Path(known[0])).value_or("") != known[0])
    return std::nullopt;
  return CachedWheel(known[0], known[1], cache);
}

// Builds the archive or folder at `path`, in which the build may leave files.
StatusOr<Wheel> RunBuild(const std::string& path, const std::string& name, const std::string& memo,
                         const std::string& python, const Uv& uv, const Cache& cache,
                         const Variables& variables = {}) {
  Progress::Task task(cache.progress(), name);
  task.SetStatus("building a wheel");
  ASSIGN_OR_RETURN(const ScratchFolder out, cache.Scratch());
  // Left to itself, uv would insist on the project's requires-python.
  const Status result = uv.Run({"build", "--wheel", "--out-dir", out.path(), "--python",
                                uv.HasPython(python) ? python : "3", path},
                               kBuildDeadline, variables)
                            .status();
  const Strings wheels = Glob(out.path() + "/*.whl");
  if (!result.ok() || wheels.size() != 1) {
    return Refused("cannot build a wheel from {}: {}", name,
                   result.ok() ? "its build gave none" : MessageOf(result))
        .Id(FindingId::kPythonBuild)
        .Fix("Install what it needs on the controller, or put a wheel of it under `find_links`.");
  }
  ASSIGN_OR_RETURN(const std::string sha256, Sha256OfFile(wheels[0]));
  RETURN_IF_ERROR(Rename(wheels[0], cache.Path(sha256)));
  const Wheel wheel = CachedWheel(sha256, BaseName(wheels[0]), cache);
  // A wheel for another Python is not reused, so that installing the right Python takes effect.
  if (IsCompatible(wheel, {ControllerPlatform(), python, "2.999"})) {
    RETURN_IF_ERROR(WriteFileAtomically(memo, sha256 + " " + wheel.file));
  }
  return wheel;
}

}  // namespace

StatusOr<Wheel> BuildWheel(Wheel& source, const std::string& python, const Uv& uv,
                           const Cache& cache, const std::string& locked_version) {
  const std::string folder = LocalPath(source.address.url);
  if (IsFolder(folder)) {
    ASSIGN_OR_RETURN(source.sha256, cache.HashOfLocal(folder));
  } else {
    RETURN_IF_ERROR(FetchWhole(source, cache));
  }
  const std::string memo = BuildMemoOf(source.sha256, python, cache);
  if (const auto wheel = EarlierBuild(memo, cache)) return *wheel;
  ASSIGN_OR_RETURN(const ScratchFolder scratch, cache.Scratch());
  const std::string copy = scratch.path() + "/" + source.file;
  RETURN_IF_ERROR(CopySource(IsFolder(folder) ? folder : cache.Path(source.sha256), copy));
  Variables variables;
  // Committing the lock is enough to change a version that is taken from git.
  if (!locked_version.empty()) variables["SETUPTOOLS_SCM_PRETEND_VERSION"] = locked_version;
  return RunBuild(copy, source.file, memo, python, uv, cache, variables);
}

std::string HashOfCommit(const PythonRequirement& repository, const std::string& commit) {
  return Sha256Of(Format("git {} {} {}", UrlWithoutSecrets(repository.location), commit,
                         repository.subdirectory));
}

std::string PinnedCommit(const lock::PythonPlatform& old, const PythonRequirement& repository) {
  // A fork has the same name, but another hash.
  const auto pin = std::ranges::find_if(old.wheels(), [&](const lock::Wheel& one) {
    return one.source() == repository.FileName() &&
           one.source_sha256() == HashOfCommit(repository, one.commit());
  });
  return pin == old.wheels().end() ? "" : pin->commit();
}

StatusOr<Wheel> BuildWheelFromGit(const PythonRequirement& repository, std::string& commit,
                                  const std::string& python, const Uv& uv, const Cache& cache) {
  if (commit.empty() && IsCommit(repository.revision)) commit = repository.revision;
  const auto memo = [&] { return BuildMemoOf(HashOfCommit(repository, commit), python, cache); };
  if (const auto wheel = EarlierBuild(memo(), cache)) return *wheel;
  ASSIGN_OR_RETURN(const ScratchFolder scratch, cache.Scratch());
  const std::string checkout = scratch.path() + "/checkout";
  {
    Progress::Task task(cache.progress(), repository.FileName());
    task.SetStatus("cloning");
    ASSIGN_OR_RETURN(commit,
                     CheckOut(repository, commit.empty() ? repository.revision : commit, checkout));
  }
  // A branch may still be at a commit that has been built.
  if (const auto wheel = EarlierBuild(memo(), cache)) return *wheel;
  return RunBuild(checkout + "/" + repository.subdirectory, repository.FileName(), memo(), python,
                  uv, cache);
}

}  // namespace gpuform::controller
