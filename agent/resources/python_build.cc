// Builds an environment from blobs. No code of any wheel runs.
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "agent/host/file_system.h"
#include "agent/host/safe_path.h"
#include "agent/inspect/environment_scan.h"
#include "agent/resources/python.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/sha256.h"
#include "common/unpack.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::hours kDeadline{1};

// uv reads a wheel's name and tags from its file's name.
Status Offer(const std::string& blob, const std::string& path) {
  if (link(blob.c_str(), path.c_str()) == 0) return OkStatus();
  ASSIGN_OR_RETURN(PendingFile copy, PendingFile::Create(path, 0600));
  RETURN_IF_ERROR(StreamFile(blob, [&](std::string_view data) { return copy.Write(data); }));
  return copy.Commit();
}

// The plain `key = "value"` lines of one table of a pyproject.toml.
std::map<std::string, std::string> ReadTable(const std::string& text, const std::string& table) {
  std::map<std::string, std::string> values;
  bool inside = false;
  for (const std::string& line : Split(text, "\r\n")) {
    if (line.starts_with('[')) inside = line.starts_with("[" + table + "]");
    const size_t equals = line.find('=');
    const Strings quoted = Split(" " + line.substr(equals + 1), "\"'");
    if (inside && equals != std::string::npos && quoted.size() > 1)
      values[Join(Split(line.substr(0, equals), " \"'"), "")] = quoted[1];
  }
  return values;
}

// What `pip install -e` leaves for a pure Python checkout, made without running its build.
Status AddCheckout(const std::string& checkout, const std::string& root, const std::string& site) {
  const auto read = ReadFileSafely(checkout + "/pyproject.toml", 1 << 20);
  if (IsMisleadingLink(read.status())) return read.status();
  const std::string text = read.value_or("");
  auto project = ReadTable(text, "project");
  const std::string name =
      IsWord(project["name"], "._-") ? project["name"] : Sha256Of(checkout).substr(0, 12);
  const std::string version = IsWord(project["version"], ".+!") ? project["version"] : "0";
  const std::string stem = Format("{}-{}", Join(Split(ProjectName(name), "-"), "_"), version);
  const std::string info = Format("{}/{}.dist-info", site, stem);
  RETURN_IF_ERROR(WriteFileAtomically(
      Format("{}/__editable__.{}.pth", site, stem),
      checkout + (IsFolder(checkout + "/src") && !Exists(checkout + "/src/__init__.py") ? "/src\n"
                                                                                        : "\n")));
  RETURN_IF_ERROR(MakeFolders(info));
  RETURN_IF_ERROR(WriteFileAtomically(
      info + "/METADATA", Format("Metadata-Version: 2.1\nName: {}\nVersion: {}\n", name, version)));
  const nlohmann::json origin = {{"url", "file://" + checkout}, {"dir_info", {{"editable", true}}}};
  RETURN_IF_ERROR(WriteFileAtomically(info + "/direct_url.json", origin.dump()));
  for (const auto& [script, entry] : ReadTable(text, "project.scripts")) {
    const Strings parts = Split(entry, ":");
    if (!IsWord(script, "._-") || script.starts_with('.') || !IsWord(entry, "._:") ||
        parts.size() != 2 || Exists(root + "/bin/" + script))
      continue;
    RETURN_IF_ERROR(
        WriteFileAtomically(root + "/bin/" + script,
                            Format("#!{0}/bin/python\nimport sys, {1}\nsys.exit({1}.{2}())\n", root,
                                   parts[0], parts[1]),
                            0755));
  }
  return OkStatus();
}

}  // namespace

Status BuildEnvironment(const NodePlan& plan, EnvironmentState& environment,
                        const Progress& progress) {
  const v1::Python& spec = environment.spec;
  const std::string& root = environment.tree.folder();
  const std::string workshop = WorkshopOf(root);
  ASSIGN_OR_RETURN(const std::string interpreter, FindInterpreter(plan, spec));
  RETURN_IF_ERROR(MakeFolders(workshop, 0700));
  const absl::Cleanup tidy = [&] { RemoveTree(workshop).IgnoreError(); };
  const auto run = [&](Strings arguments) -> Status {
    Strings variables = CleanEnvironment();
    variables.insert(variables.end(), {"HOME=" + workshop, "TMPDIR=" + workshop,
                                       "UV_CACHE_DIR=" + workshop + "/cache", "UV_OFFLINE=1",
                                       "UV_NO_CONFIG=1", "UV_PYTHON_DOWNLOADS=never"});
    const auto output = RunOrFail(
        {.arguments = std::move(arguments), .environment = variables, .deadline = kDeadline});
    if (output.ok()) return OkStatus();
    return Error(output.status())
        .In(Format("cannot build the environment '{}'", spec.name()))
        .Id(FindingId::kPythonInstall)
        .Fix("Nothing live was touched. Check that the wheels fit this node's Python and glibc.");
  };

  progress(Format("installing {} into '{}'", Count(spec.wheels_size(), "wheel"), spec.name()));
  const std::string uv = workshop + "/uv";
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
    RETURN_IF_ERROR(Offer(plan.layout().Blob(wheel.sha256()),
                          install.emplace_back(workshop + "/" + wheel.file_name())));
  }
  if (!spec.wheels().empty()) RETURN_IF_ERROR(run(install));
  for (const std::string& checkout : spec.editable())
    RETURN_IF_ERROR(AddCheckout(checkout, root, site));
  RETURN_IF_ERROR(RemoveTree(root + "/.lock"));

  // The service's user cannot write bytecode there, and would compile it at every start.
  // -S keeps .pth files from running. A file that does not compile is one that is never imported.
  progress(Format("compiling the bytecode of '{}'", spec.name()));
  run({interpreter, "-I", "-S", "-m", "compileall", "-qq", "-j0", site}).IgnoreError();
  // Before the files are recorded: it changes their inodes.
  RETURN_IF_ERROR(RemoveTree(workshop));
  progress(Format("hashing '{}'", spec.name()));
  RETURN_IF_ERROR(RecordEnvironment(environment.tree));
  ASSIGN_OR_RETURN(environment.scan, ScanEnvironment(environment.tree, false));
  return SyncFileSystem(root);
}

}  // namespace gpuform::agent
