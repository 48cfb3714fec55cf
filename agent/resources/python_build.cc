// Builds an environment from blobs. No code of any wheel runs.
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "agent/host/file_system.h"
#include "agent/host/machine.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/writable_folders.h"
#include "agent/resources/editable_install.h"
#include "agent/resources/python.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/unpack.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::hours kBuildCommandDeadline{1};

// Gives a blob its wheel's file name, from which uv reads the wheel's name and tags.
Status LinkOrCopy(const std::string& blob, const std::string& path) {
  if (link(blob.c_str(), path.c_str()) == 0) return OkStatus();
  ASSIGN_OR_RETURN(PendingFile copy, PendingFile::Create(path, 0600));
  RETURN_IF_ERROR(StreamFile(blob, [&](std::string_view data) { return copy.Write(data); }));
  return copy.Commit();
}

// Builds one environment. Call Run once.
class EnvironmentBuilder {
 public:
  EnvironmentBuilder(const NodePlan& plan, const EnvironmentState& environment)
      : plan_(plan),
        spec_(environment.spec),
        root_(environment.tree.folder()),
        site_(Format("lib/python{}/site-packages", spec_.version())),
        build_folder_(BuildFolderOf(root_)),
        uv_(build_folder_ + "/uv") {}

  // Leaves the environment's files in its tree, and nothing else.
  Status Run(const ProgressCallback& progress) const {
    RETURN_IF_ERROR(MakeFolders(build_folder_, 0700));
    const absl::Cleanup cleanup = [&] { RemoveTree(build_folder_).IgnoreError(); };
    progress(Format("installing {} into '{}'", Count(spec_.wheels_size(), "wheel"), spec_.name()));
    RETURN_IF_ERROR(
        ExtractProgram(plan_.layout().Blob(spec_.installer().sha256()), "*.data/scripts/uv", uv_));
    ASSIGN_OR_RETURN(const std::string interpreter,
                     spec_.has_standalone() ? InstallStandalone() : FindInterpreter(plan_, spec_));
    RETURN_IF_ERROR(Call({uv_, "venv", "--quiet", "--no-project", "--allow-existing", "--python",
                          interpreter, root_}));
    const std::string site = root_ + "/" + site_;
    if (!IsFolder(site)) {
      return Refused("{} is not Python {}", interpreter, spec_.version())
          .Id(FindingId::kPythonInterpreter)
          .Fix("Correct `version` or `interpreter`.");
    }
    RETURN_IF_ERROR(InstallWheels());
    for (const std::string& checkout : spec_.editable())
      RETURN_IF_ERROR(InstallEditable(checkout, root_, site));
    RETURN_IF_ERROR(RemoveTree(root_ + "/.lock"));
    RETURN_IF_ERROR(MakeWritable());

    // The service's user cannot write bytecode there, and would compile it at every start.
    // -S keeps .pth files from running. A file that does not compile is one that is never imported.
    progress(Format("compiling the bytecode of '{}'", spec_.name()));
    Strings compile = {interpreter, "-I", "-S", "-m", "compileall", "-qq", "-j0", site};
    if (spec_.has_standalone())
      compile.push_back(Parent(Parent(interpreter)) + "/" + Parent(site_));
    Call(compile).IgnoreError();
    // uv has hard-linked the files from its cache, so deleting that changes their inodes. It must
    // come before they are recorded.
    return RemoveTree(build_folder_);
  }

 private:
  Status Call(Strings arguments) const {
    Strings variables = CleanEnvironment();
    variables.insert(variables.end(), {"HOME=" + build_folder_, "TMPDIR=" + build_folder_,
                                       "UV_CACHE_DIR=" + build_folder_ + "/cache", "UV_OFFLINE=1",
                                       "UV_NO_CONFIG=1", "UV_PYTHON_DOWNLOADS=manual"});
    const auto output = RunOrFail({.arguments = std::move(arguments),
                                   .environment = variables,
                                   .deadline = kBuildCommandDeadline});
    if (output.ok()) return OkStatus();
    return Error(output.status())
        .In(Format("cannot build the environment '{}'", spec_.name()))
        .Id(FindingId::kPythonInstall)
        .Fix("Nothing live was touched. Check that the wheels fit this node's Python and glibc.");
  }

  // Puts the Python inside the tree, so that it is recorded, checked and deleted with it. uv
  // unpacks it, since the paths and the compiler that it was built with must be rewritten. Returns
  // its program.
  StatusOr<std::string> InstallStandalone() const {
    const v1::StandalonePython& python = spec_.standalone();
    const std::string archive = build_folder_ + "/" + python.file_name();
    RETURN_IF_ERROR(LinkOrCopy(plan_.layout().Blob(python.sha256()), archive));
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

  Status PipInstall(const Strings& arguments) const {
    Strings command = {uv_,          "pip",
                       "install",    "--quiet",
                       "--no-index", "--no-deps",
                       "--no-build", "--link-mode=hardlink",
                       "--python",   root_ + "/bin/python"};
    command.insert(command.end(), arguments.begin(), arguments.end());
    return Call(command);
  }

  Status InstallWheels() const {
    Strings files;
    for (const v1::Wheel& wheel : spec_.wheels()) {
      RETURN_IF_ERROR(LinkOrCopy(plan_.layout().Blob(wheel.sha256()),
                                 files.emplace_back(build_folder_ + "/" + wheel.file_name())));
    }
    if (!files.empty()) RETURN_IF_ERROR(PipInstall(files));
    // uv installs in parallel, so chance decides whose copy of a shared path stays.
    for (const v1::Wheel* wheel : WheelsThatClash(spec_, root_ + "/" + site_))
      RETURN_IF_ERROR(PipInstall({"--reinstall", build_folder_ + "/" + wheel->file_name()}));
    return OkStatus();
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
  // Relative to `root_`.
  const std::string site_;
  const std::string build_folder_;
  const std::string uv_;
};

}  // namespace

Status BuildEnvironment(const NodePlan& plan, EnvironmentState& environment,
                        const ProgressCallback& progress) {
  RETURN_IF_ERROR(EnvironmentBuilder(plan, environment).Run(progress));
  progress(Format("hashing '{}'", environment.spec.name()));
  RETURN_IF_ERROR(RecordEnvironment(environment.tree));
  RETURN_IF_ERROR(GrantWritableFolders(environment.tree.folder(), environment.writers));
  ASSIGN_OR_RETURN(environment.scan, ScanEnvironment(environment.tree, false));
  return SyncFileSystem(environment.tree.folder());
}

}  // namespace gpuform::agent
