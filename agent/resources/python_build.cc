// Builds an environment from blobs and from the files of earlier trees. No code of any wheel runs.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "agent/host/blobs.h"
#include "agent/host/file_system.h"
#include "agent/host/folder_opener.h"
#include "agent/host/machine.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/writable_folders.h"
#include "agent/resources/bytecode_build.h"
#include "agent/resources/editable_install.h"
#include "agent/resources/python.h"
#include "agent/resources/wheel_install.h"
#include "agent/resources/wheel_layout.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/sha256.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::hours kBuildCommandDeadline{1};

// Builds one environment. Call Run once.
class EnvironmentBuilder {
 public:
  EnvironmentBuilder(const NodePlan& plan, const EnvironmentState& environment)
      : plan_(plan),
        spec_(environment.spec),
        root_(environment.tree.folder()),
        environment_(environment),
        site_(SiteFolderOf(spec_.version())),
        build_folder_(BuildFolderOf(root_)),
        uv_(build_folder_ + "/uv"),
        shared_(plan, environment) {}

  // Leaves the environment's files in its tree, and nothing else.
  StatusOr<BuildFacts> Run(const ProgressCallback& progress) const {
    ASSIGN_OR_RETURN(const std::string interpreter, MakeVenv());
    BuildFacts facts;
    RETURN_IF_ERROR(AdoptVenvFiles(facts));
    BytecodeBuilder bytecode(environment_, interpreter);
    if (const Status installed =
            InstallWheels(plan_.layout(), environment_, shared_, bytecode, progress, facts);
        !installed.ok()) {
      if (absl::IsCancelled(installed) || IdOf(installed) == FindingId::kArtifactMissing)
        return installed;
      return BuildError(installed);
    }
    for (const std::string& checkout : spec_.editable())
      RETURN_IF_ERROR(InstallEditable(checkout, root_, root_ + "/" + site_));
    RETURN_IF_ERROR(MakeWritable());
    bytecode.Finish(shared_, progress, facts);
    return facts;
  }

 private:
  Error BuildError(const Status& cause) const {
    return Error(cause)
        .In(Format("cannot build the environment '{}'", spec_.name()))
        .Id(FindingId::kPythonInstall)
        .Fix("Nothing live was touched. Correct that, and apply again.");
  }

  // uv makes the empty environment. Returns the interpreter on which that stands.
  StatusOr<std::string> MakeVenv() const {
    RETURN_IF_ERROR(MakeFolders(build_folder_, 0700));
    const absl::Cleanup cleanup = [&] { RemoveTree(build_folder_).IgnoreError(); };
    RETURN_IF_ERROR(UnpackUv());
    ASSIGN_OR_RETURN(std::string interpreter,
                     spec_.has_standalone() ? InstallStandalone() : FindInterpreter(plan_, spec_));
    RETURN_IF_ERROR(Call({uv_, "venv", "--quiet", "--no-project", "--allow-existing", "--python",
                          interpreter, root_}));
    if (!IsFolder(root_ + "/" + site_)) {
      return Refused("{} is not Python {}", interpreter, spec_.version())
          .Id(FindingId::kPythonInterpreter)
          .Fix("Correct `version` or `interpreter`.");
    }
    RETURN_IF_ERROR(RemoveTree(root_ + "/.lock"));
    RETURN_IF_ERROR(RemoveTree(build_folder_));
    return interpreter;
  }

  // It is deleted in a moment, so it is not synced.
  Status UnpackUv() const {
    ASSIGN_OR_RETURN(const ZipArchive wheel, OpenWheelBlob(plan_.layout(), spec_.installer()));
    const ZipArchive::Member* program = wheel.Find("*.data/scripts/uv");
    if (program == nullptr) return wheel.Damaged("it has no uv");
    ASSIGN_OR_RETURN(const Fd file, OpenFile(uv_, O_WRONLY | O_CREAT | O_TRUNC, 0700));
    return wheel.Stream(*program,
                        [&](std::string_view data) { return WriteAll(file.get(), data, uv_); });
  }

  // Gives what uv has written the modes that a record expects, hashes it, and shares it. With a
  // standalone Python that is some thousand files.
  Status AdoptVenvFiles(BuildFacts& facts) const {
    Status result;
    FolderOpener folders(root_);
    const auto adopt = [&](const std::string& name, const struct stat& info) -> Status {
      const std::string path = root_ + "/" + name;
      KnownFile known;
      known.file.set_executable((info.st_mode & 0100) != 0);
      const mode_t mode = known.file.executable() ? 0755 : 0644;
      if ((info.st_mode & 07777) != mode && chmod(path.c_str(), mode) != 0)
        return SystemError("cannot set the mode of {}", path);
      if (S_ISDIR(info.st_mode)) return OkStatus();
      // Bytecode that came with the Python gives way to that of the shared sources.
      if (name.ends_with(".pyc") && IsByProduct(name)) return RemoveTree(path);
      known.file.set_path(name);
      known.file.set_size(info.st_size);
      known.stamp = StampOf(path);
      ASSIGN_OR_RETURN(*known.file.mutable_sha256(), Sha256OfFile(path));
      ASSIGN_OR_RETURN(const int folder, folders.ParentOf(name));
      if (IsWithin(name, ".python")) shared_.ShareWritten(known, folder);
      facts.files.emplace(name, std::move(known));
      return OkStatus();
    };
    RETURN_IF_ERROR(Walk(root_, [&](const std::string& name, const struct stat& info) {
      if (!S_ISLNK(info.st_mode)) result.Update(adopt(name, info));
      return result.ok();
    }));
    return result;
  }

  Status Call(Strings arguments) const {
    Strings variables = CleanEnvironment();
    variables.insert(variables.end(), {"HOME=" + build_folder_, "TMPDIR=" + build_folder_,
                                       "UV_CACHE_DIR=" + build_folder_ + "/cache", "UV_OFFLINE=1",
                                       "UV_NO_CONFIG=1", "UV_PYTHON_DOWNLOADS=manual"});
    const auto output = RunOrFail({.arguments = std::move(arguments),
                                   .environment = variables,
                                   .deadline = kBuildCommandDeadline});
    return output.ok() ? OkStatus() : BuildError(output.status());
  }

  // Puts the Python inside the tree, so that it is recorded, checked and deleted with it. uv
  // unpacks it, since the paths and the compiler that it was built with must be rewritten. Returns
  // its program.
  StatusOr<std::string> InstallStandalone() const {
    const v1::StandalonePython& python = spec_.standalone();
    const std::string archive = build_folder_ + "/" + python.file_name();
    // uv tells the archive's format by its name.
    const std::string blob = plan_.layout().Blob(python.sha256());
    RETURN_IF_ERROR(AwaitBlob(blob));
    RETURN_IF_ERROR(MakeLinkInside(build_folder_, python.file_name(), blob));
    const size_t suffix =
        std::min(python.version().find_first_not_of("0123456789."), python.version().size());
    const Version version = Version::Of(python.version().substr(0, suffix));
    const char* machine = std::string_view(kPlatform) == "linux-x86_64" ? "x86_64" : "aarch64";
    const std::string key = Format("cpython-{}-linux-{}-gnu", python.version(), machine);
    const nlohmann::json build = {{"name", "cpython"},
                                  {"arch", {{"family", machine}}},
                                  {"os", "linux"},
                                  {"libc", "gnu"},
                                  {"major", version[0]},
                                  {"minor", version[1]},
                                  {"patch", version[2]},
                                  {"prerelease", python.version().substr(suffix)},
                                  {"url", "file://" + archive},
                                  {"sha256", python.sha256()}};
    const std::string builds = build_folder_ + "/builds.json";
    RETURN_IF_ERROR(WriteFileAtomically(builds, nlohmann::json{{key, build}}.dump()));
    const std::string folder = root_ + "/.python";
    RETURN_IF_ERROR(Call({uv_, "python", "install", "--quiet", "--no-bin", "--install-dir", folder,
                          "--python-downloads-json-url", builds, key}));
    return Format("{}/{}/bin/python{}", folder, key, spec_.version());
  }

  Status MakeWritable() const {
    Strings folders;
    for (const std::string& folder : spec_.writable()) {
      const std::string top = folder.substr(0, folder.find('/'));
      if (!IsFolder(Format("{}/{}/{}", root_, site_, top))) {
        return Refused("`writable` names {}, and no package of '{}' has the folder {}", folder,
                       spec_.name(), top)
            .Id(FindingId::kPythonPath)
            .Fix("Nothing live was touched. Name a folder as it is below site-packages.");
      }
      folders.push_back(site_ + "/" + folder);
    }
    return MakeWritableFolders(root_, folders);
  }

  const NodePlan& plan_;
  const v1::Python& spec_;
  const std::string& root_;
  const EnvironmentState& environment_;
  // Relative to `root_`.
  const std::string site_;
  const std::string build_folder_;
  const std::string uv_;
  const SharedFiles shared_;
};

}  // namespace

Status BuildEnvironment(const NodePlan& plan, EnvironmentState& environment,
                        const ProgressCallback& progress) {
  stored::Tree::Environment& record = *environment.tree.mutable_environment();
  record.set_interpreter(IdentityOfInterpreter(environment.spec));
  record.set_checkouts(DigestOfCheckouts(environment.spec));
  ASSIGN_OR_RETURN(const BuildFacts facts, EnvironmentBuilder(plan, environment).Run(progress));
  RETURN_IF_ERROR(RecordEnvironment(environment.tree, facts));
  RETURN_IF_ERROR(GrantWritableFolders(environment.tree.folder(), environment.writers));
  return SyncFileSystem(environment.tree.folder());
}

}  // namespace gpuform::agent
