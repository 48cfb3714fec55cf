// Finds a Python environment's prefix, version and sys.path, as its interpreter would.
#include <array>

#include "agent/inspect/python_environment.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Parses a pyvenv.cfg.
std::map<std::string, std::string> ReadConfiguration(const std::string& file) {
  std::map<std::string, std::string> values;
  for (const std::string& line : Split(ReadFile(file, 1 << 20).value_or(""), "\n")) {
    const size_t equals = line.find('=');
    if (equals == std::string::npos) continue;
    values[Lower(Trim(line.substr(0, equals)))] = Trim(line.substr(equals + 1));
  }
  return values;
}

// "3.12" for python3.12, and for python3.13t "3.13t".
std::string VersionInName(const std::string& path) {
  const std::string name = BaseName(path);
  return GlobMatches("python[0-9].[0-9]*", name) && !StrContains(name, "-") ? name.substr(6) : "";
}

// The folders in which an installation may keep packages, in the order of sys.path.
Strings SitesOf(const std::string& prefix, const std::string& version) {
  Strings sites;
  // Debian's and Red Hat's interpreters look in /usr/local first.
  for (const std::string& base :
       prefix == "/usr" ? Strings{"/usr/local", prefix} : Strings{prefix}) {
    for (const char* lib : {"lib64", "lib"}) {
      for (const char* name : {"site-packages", "dist-packages"}) {
        sites.push_back(Format("{}/{}/python{}/{}", base, lib, version, name));
      }
    }
    // A venv's lib64 is a link to lib, which is the name that people know.
    if (ReadLink(base + "/lib64")) sites.erase(sites.end() - 4, sites.end() - 2);
    sites.push_back(base + "/lib/python3/dist-packages");
  }
  return sites;
}

// Sets the prefix from the path that the user gave, and whatever else that path reveals. Returns
// whether it is itself a folder of packages.
bool ReadGivenPath(const std::string& path, PythonLocation& found) {
  found.prefix = path;
  if (!IsFolder(path)) {
    found.interpreter = path;
    // A venv's python is a link to the base interpreter, and must not be resolved.
    const bool in_venv = Exists(Parent(Parent(path)) + "/pyvenv.cfg");
    found.prefix = Parent(Parent(in_venv ? path : RealPath(path).value_or(path)));
    return false;
  }
  // `pip install --target` makes a folder of packages with any name.
  if (SitePackagesOf(path) != path) return !Glob(path + "/*.dist-info").empty();
  found.version = VersionInName(Parent(path));
  found.prefix = Parent(Parent(Parent(path)));
  if (found.prefix == "/usr/local" && !Exists(found.prefix + "/bin/python3")) found.prefix = "/usr";
  return true;
}

std::string FindInterpreter(const PythonLocation& location) {
  for (const std::string& name : Strings{"python" + location.version, "python3", "python"}) {
    const std::string program = Format("{}/bin/{}", location.prefix, name);
    if (Exists(program)) return program;
  }
  return "";
}

// The interpreter's version, or else that of the folders of packages.
std::string FindPythonVersion(const PythonLocation& location, bool is_venv) {
  const std::string of_interpreter = VersionInName(RealPath(location.interpreter).value_or(""));
  Strings of_packages;
  for (const std::string& site : Glob(location.prefix + "/lib*/python[0-9].[0-9]*/*-packages")) {
    if (!ReadLink(Parent(site))) AddOnce(of_packages, VersionInName(Parent(site)));
  }
  // After an upgrade of the system's Python, a venv's link leads to another version than its own.
  const bool was_upgraded = is_venv && !Contains(of_packages, of_interpreter);
  const bool trusts_interpreter = !of_interpreter.empty() && !was_upgraded;
  return trusts_interpreter || of_packages.empty() ? of_interpreter : of_packages.back();
}

// `config` is the pyvenv.cfg.
std::string EnvironmentKind(const std::string& prefix, bool is_venv,
                            const std::map<std::string, std::string>& config) {
  if (config.contains("uv")) return "uv";
  if (is_venv) return "venv";
  return IsFolder(prefix + "/conda-meta") ? "conda" : "system";
}

// Keeps the absolute paths that are folders, and only the first path to each.
Strings DistinctFolders(const Strings& paths) {
  Strings folders;
  Strings seen;
  for (const std::string& path : paths) {
    const auto real = RealPath(path);
    if (!path.starts_with('/') || !real || !IsFolder(path) || Contains(seen, *real)) continue;
    seen.push_back(*real);
    folders.push_back(path);
  }
  return folders;
}

}  // namespace

std::string SitePackagesOf(const std::string& file) {
  for (std::string folder = file; folder.size() > 1; folder = Parent(folder)) {
    if (GlobMatches("[sd]i[st][et]-packages", BaseName(folder))) return folder;
  }
  return "";
}

StatusOr<PythonLocation> LocatePython(const std::string& path, const std::string& home,
                                      const std::string& python_path) {
  if (!Exists(path)) return SystemError("cannot find the Python environment {}", path);
  if (!IsFolder(path) && !StrContains(BaseName(path), "python")) {
    return Invalid("{} is not a Python environment", path);
  }
  PythonLocation found;
  Strings sites = Split(python_path, ":");
  if (ReadGivenPath(path, found)) sites.push_back(path);
  if (found.interpreter.empty()) found.interpreter = FindInterpreter(found);

  auto venv = ReadConfiguration(found.prefix + "/pyvenv.cfg");
  const bool is_venv = Exists(found.prefix + "/pyvenv.cfg");
  found.kind = EnvironmentKind(found.prefix, is_venv, venv);
  if (found.version.empty()) found.version = FindPythonVersion(found, is_venv);

  const bool sees_base = Lower(venv["include-system-site-packages"]) == "true";
  const std::string user_site = Format("{}/.local/lib/python{}/site-packages", home, found.version);
  if (!is_venv && !home.empty()) sites.push_back(user_site);
  for (const std::string& site : SitesOf(found.prefix, found.version)) sites.push_back(site);
  if (sees_base) {
    if (!home.empty()) sites.push_back(user_site);
    for (const std::string& site : SitesOf(Parent(venv["home"]), found.version))
      sites.push_back(site);
  }
  found.sites = DistinctFolders(sites);
  if (!found.sites.empty() || !found.interpreter.empty() || is_venv) return found;
  RETURN_IF_ERROR(ListFolder(path).status());
  return Invalid("{} is not a Python environment: it has no interpreter and no site-packages",
                 path);
}

bool HasGpuPackages(const PythonLocation& location) {
  constexpr std::array kSigns = {
      "torch",  "nvidia",      "cupy", "cuda",        "jax_plugins", "flashinfer",
      "triton", "sglang",      "vllm", "sgl_kernel",  "tensorflow",  "tensorrt",
      "pycuda", "onnxruntime", "jax",  "ctranslate2", "llama_cpp",   "transformers"};
  return Any(location.sites, [&](const std::string& site) {
    return Any(kSigns, [&](const char* name) { return IsFolder(Format("{}/{}", site, name)); });
  });
}

}  // namespace gpuform::agent
