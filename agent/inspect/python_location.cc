// Finding an environment's prefix, version and sys.path.
#include <array>

#include "agent/inspect/python_environment.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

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

}  // namespace

std::string SiteOf(const std::string& file) {
  for (std::string folder = file; folder.size() > 1; folder = Parent(folder)) {
    if (GlobMatches("[sd]i[st][et]-packages", BaseName(folder))) return folder;
  }
  return "";
}

StatusOr<PythonLocation> LocatePython(const std::string& path, const std::string& home,
                                      const std::string& python_path) {
  if (!Exists(path)) return SystemError("cannot find the Python environment {}", path);
  PythonLocation found = {.prefix = path};
  Strings sites = Split(python_path, ":");
  if (!IsFolder(path)) {
    if (!StrContains(BaseName(path), "python"))
      return Invalid("{} is not a Python environment", path);
    found.interpreter = path;
    const bool in_venv = Exists(Parent(Parent(path)) + "/pyvenv.cfg");
    found.prefix = Parent(Parent(in_venv ? path : RealPath(path).value_or(path)));
  } else if (SiteOf(path) == path) {
    sites.push_back(path);
    found.version = VersionInName(Parent(path));
    found.prefix = Parent(Parent(Parent(path)));
    if (found.prefix == "/usr/local" && !Exists(found.prefix + "/bin/python3"))
      found.prefix = "/usr";
  } else if (!Glob(path + "/*.dist-info").empty()) {
    // From `pip install --target`.
    sites.push_back(path);
  }
  for (const std::string& name :
       {"python" + found.version, std::string("python3"), std::string("python")}) {
    const std::string program = Format("{}/bin/{}", found.prefix, name);
    if (found.interpreter.empty() && Exists(program)) found.interpreter = program;
  }

  auto venv = ReadConfiguration(found.prefix + "/pyvenv.cfg");
  const bool is_venv = Exists(found.prefix + "/pyvenv.cfg");
  found.kind = venv.contains("uv")                      ? "uv"
               : is_venv                                ? "venv"
               : IsFolder(found.prefix + "/conda-meta") ? "conda"
                                                        : "system";
  const std::string runs = VersionInName(RealPath(found.interpreter).value_or(""));
  Strings versions;
  for (const std::string& site : Glob(found.prefix + "/lib*/python[0-9].[0-9]*/*-packages")) {
    if (!ReadLink(Parent(site))) AddOnce(versions, VersionInName(Parent(site)));
  }
  if (found.version.empty()) {
    const bool outlived = is_venv && !versions.empty() && !Contains(versions, runs);
    found.version = !runs.empty() && !outlived ? runs : versions.empty() ? "" : versions.back();
  }

  const bool sees_base = Lower(venv["include-system-site-packages"]) == "true";
  const std::string user_site = Format("{}/.local/lib/python{}/site-packages", home, found.version);
  if (!is_venv && !home.empty()) sites.push_back(user_site);
  for (const std::string& site : SitesOf(found.prefix, found.version)) sites.push_back(site);
  if (sees_base) {
    if (!home.empty()) sites.push_back(user_site);
    for (const std::string& site : SitesOf(Parent(venv["home"]), found.version))
      sites.push_back(site);
  }
  Strings seen;
  for (const std::string& site : sites) {
    const auto real = RealPath(site);
    if (!site.starts_with('/') || !real || !IsFolder(site) || Contains(seen, *real)) continue;
    seen.push_back(*real);
    found.sites.push_back(site);
  }
  if (!found.sites.empty() || !found.interpreter.empty() || is_venv) return found;
  RETURN_IF_ERROR(ListFolder(path).status());
  return Invalid("{} is not a Python environment: it has no interpreter and no site-packages",
                 path);
}

bool HasGpuPackages(const PythonLocation& location) {
  constexpr std::array kSigns = {"torch",      "nvidia",   "cupy",   "cuda",       "jax_plugins",
                                 "flashinfer", "triton",   "sglang", "vllm",       "sgl_kernel",
                                 "tensorflow", "tensorrt", "pycuda", "onnxruntime"};
  return Any(location.sites, [&](const std::string& site) {
    return Any(kSigns, [&](const char* name) { return IsFolder(Format("{}/{}", site, name)); });
  });
}

}  // namespace gpuform::agent
