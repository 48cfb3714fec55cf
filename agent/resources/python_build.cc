// Builds an environment from blobs. No code of any wheel runs.
#include <sys/stat.h>
#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "agent/host/file_system.h"
#include "agent/inspect/environment_scan.h"
#include "agent/resources/editable_install.h"
#include "agent/resources/python.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/unpack.h"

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

}  // namespace

Status BuildEnvironment(const NodePlan& plan, EnvironmentState& environment,
                        const ProgressCallback& progress) {
  const v1::Python& spec = environment.spec;
  const std::string& root = environment.tree.folder();
  const std::string build_folder = BuildFolderOf(root);
  ASSIGN_OR_RETURN(const std::string interpreter, FindInterpreter(plan, spec));
  RETURN_IF_ERROR(MakeFolders(build_folder, 0700));
  const absl::Cleanup cleanup = [&] { RemoveTree(build_folder).IgnoreError(); };
  const auto run = [&](Strings arguments) -> Status {
    Strings variables = CleanEnvironment();
    variables.insert(variables.end(), {"HOME=" + build_folder, "TMPDIR=" + build_folder,
                                       "UV_CACHE_DIR=" + build_folder + "/cache", "UV_OFFLINE=1",
                                       "UV_NO_CONFIG=1", "UV_PYTHON_DOWNLOADS=never"});
    const auto output = RunOrFail({.arguments = std::move(arguments),
                                   .environment = variables,
                                   .deadline = kBuildCommandDeadline});
    if (output.ok()) return OkStatus();
    return Error(output.status())
        .In(Format("cannot build the environment '{}'", spec.name()))
        .Id(FindingId::kPythonInstall)
        .Fix("Nothing live was touched. Check that the wheels fit this node's Python and glibc.");
  };

  progress(Format("installing {} into '{}'", Count(spec.wheels_size(), "wheel"), spec.name()));
  const std::string uv = build_folder + "/uv";
  RETURN_IF_ERROR(
      ExtractProgram(plan.layout().Blob(spec.installer().sha256()), "*.data/scripts/uv", uv));
  RETURN_IF_ERROR(run({uv, "venv", "--quiet", "--no-project", "--python", interpreter, root}));
  const std::string site = Format("{}/lib/python{}/site-packages", root, spec.version());
  if (!IsFolder(site))
    return Refused("{} is not Python {}", interpreter, spec.version())
        .Id(FindingId::kPythonInterpreter)
        .Fix("Correct `version` or `interpreter`.");
  Strings install = {uv,           "pip",
                     "install",    "--quiet",
                     "--no-index", "--no-deps",
                     "--no-build", "--link-mode=hardlink",
                     "--python",   root + "/bin/python"};
  for (const v1::Wheel& wheel : spec.wheels()) {
    RETURN_IF_ERROR(LinkOrCopy(plan.layout().Blob(wheel.sha256()),
                               install.emplace_back(build_folder + "/" + wheel.file_name())));
  }
  if (!spec.wheels().empty()) RETURN_IF_ERROR(run(install));
  for (const std::string& checkout : spec.editable())
    RETURN_IF_ERROR(InstallEditable(checkout, root, site));
  RETURN_IF_ERROR(RemoveTree(root + "/.lock"));

  // The service's user cannot write bytecode there, and would compile it at every start.
  // -S keeps .pth files from running. A file that does not compile is one that is never imported.
  progress(Format("compiling the bytecode of '{}'", spec.name()));
  run({interpreter, "-I", "-S", "-m", "compileall", "-qq", "-j0", site}).IgnoreError();
  // uv has hard-linked the files from its cache, so deleting that changes their inodes. It must
  // come before they are recorded.
  RETURN_IF_ERROR(RemoveTree(build_folder));
  progress(Format("hashing '{}'", spec.name()));
  RETURN_IF_ERROR(RecordEnvironment(environment.tree));
  ASSIGN_OR_RETURN(environment.scan, ScanEnvironment(environment.tree, false));
  return SyncFileSystem(root);
}

}  // namespace gpuform::agent
