#include "controller/sources/source_build.h"

#include <filesystem>

#include "common/sha256.h"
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

}  // namespace

StatusOr<Wheel> BuildWheel(Wheel& source, const std::string& python, const Uv& uv,
                           const Cache& cache) {
  const std::string folder = LocalPath(source.address.url);
  if (IsFolder(folder)) {
    ASSIGN_OR_RETURN(source.sha256, cache.HashOfLocal(folder));
  } else {
    RETURN_IF_ERROR(FetchWhole(source, cache));
  }
  const auto built = [&](const std::string& sha256, const std::string& file) {
    Wheel wheel = {.file = file, .address = {ToUrl(cache.Path(sha256))}, .sha256 = sha256};
    ReadFileName(wheel);
    return wheel;
  };
  const std::string memo_path = Format("{}.built-{}", cache.Path(source.sha256), python);
  const Strings known = Split(ReadFile(memo_path).value_or(""), " ");
  if (known.size() == 2 && IsSha256(known[0]) &&
      Sha256OfFile(cache.Path(known[0])).value_or("") == known[0]) {
    return built(known[0], known[1]);
  }

  Progress::Task task(cache.progress(), source.file);
  task.SetStatus("building a wheel");
  ASSIGN_OR_RETURN(const ScratchFolder scratch, cache.Scratch());
  const std::string copy = scratch.path() + "/" + source.file;
  const std::string out = scratch.path() + "/.out";
  RETURN_IF_ERROR(CopySource(IsFolder(folder) ? folder : cache.Path(source.sha256), copy));
  Strings arguments = {"build", "--wheel", "--out-dir", out, copy};
  if (uv.HasPython(python)) {
    arguments.insert(arguments.end(), {"--python", python});
  }
  const Status result = uv.Run(arguments, kBuildDeadline).status();
  const Strings wheels = Glob(out + "/*.whl");
  if (!result.ok() || wheels.size() != 1) {
    return Refused("cannot build a wheel from {}: {}", source.file,
                   result.ok() ? "its build gave none" : MessageOf(result))
        .Id(FindingId::kPythonBuild)
        .Fix("Install what it needs on the controller, or put a wheel of it under `find_links`.");
  }
  ASSIGN_OR_RETURN(const std::string sha256, Sha256OfFile(wheels[0]));
  RETURN_IF_ERROR(Rename(wheels[0], cache.Path(sha256)));
  const Wheel wheel = built(sha256, BaseName(wheels[0]));
  // A wheel for another Python is not reused, so that installing the right Python takes effect.
  if (IsCompatible(wheel, {ControllerPlatform(), python, "2.999"})) {
    RETURN_IF_ERROR(WriteFileAtomically(memo_path, sha256 + " " + wheel.file));
  }
  return wheel;
}

}  // namespace gpuform::controller
