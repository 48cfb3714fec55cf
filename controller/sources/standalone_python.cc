#include "controller/sources/standalone_python.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/percent_decode.h"
#include "common/sha256.h"
#include "common/url.h"
#include "common/version.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

// Lets uv see the user's settings for where Pythons come from, in its variables and its uv.toml.
Variables PythonDownloadSettings() {
  Variables settings;
  for (const char* name :
       {"UV_NO_CONFIG", "UV_CONFIG_FILE", "UV_PYTHON_DOWNLOADS", "UV_PYTHON_INSTALL_MIRROR",
        "UV_PYTHON_DOWNLOADS_JSON_URL", "UV_ASTRAL_MIRROR_URL"})
    settings[name] = Environment(name);
  return settings;
}

struct PythonBuild {
  // uv's name for it, such as cpython-3.12.8-linux-x86_64-gnu.
  std::string key;
  std::string version;
  std::string url;
};

StatusOr<PythonBuild> FindPythonBuild(const std::string& version, const std::string& machine,
                                      const Uv& uv) {
  Variables settings = PythonDownloadSettings();
  // With downloads off, uv would list nothing, as if the version did not exist.
  settings["UV_PYTHON_DOWNLOADS"] = "manual";
  ASSIGN_OR_RETURN(
      const std::string listing,
      uv.Run({"python", "list", Format("cpython-{}-linux-{}-gnu", version, machine),
              "--only-downloads", "--all-platforms", "--all-arches", "--output-format=json"},
             std::chrono::minutes(5), settings));
  try {
    for (const auto& build : nlohmann::json::parse(listing)) {
      if (build.at("variant") == "default" && build.at("arch") == machine)
        return PythonBuild{build.at("key"), build.at("version"), build.at("url")};
    }
  } catch (const nlohmann::json::exception& error) {
    return Corrupt("cannot read uv's list of Pythons: {}", error.what());
  }
  return Invalid("uv knows of no Python {} for {}", version, machine)
      .Fix(
          "Correct the environment's `version`. For a release that is newer than the lock's uv, "
          "run `gpuform lock --upgrade`.");
}

uint64_t BytesBelow(const std::string& folder) {
  uint64_t bytes = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, error)) {
    if (!entry.is_symlink(error) && entry.is_regular_file(error)) bytes += entry.file_size(error);
  }
  return bytes;
}

}  // namespace

StatusOr<lock::Interpreter> DownloadStandalonePython(const std::string& version,
                                                     const std::string& platform, bool needed,
                                                     const Uv& uv, const Cache& cache) {
  ASSIGN_OR_RETURN(const PythonBuild build,
                   FindPythonBuild(version, WheelTarget{platform}.machine(), uv));
  Progress::Task task(cache.progress(), "Python " + build.version);
  task.SetStatus("downloading");
  ASSIGN_OR_RETURN(const ScratchFolder scratch, cache.Scratch());
  // uv has no command that only downloads, but keeps the archive that it installs from.
  Variables settings = PythonDownloadSettings();
  settings["UV_PYTHON_CACHE_DIR"] = scratch.path() + "/archives";
  if (!needed) settings["UV_HTTP_RETRIES"] = "0";
  const auto installed = uv.Run(
      {"python", "install", "--quiet", "--no-bin", "--install-dir=" + scratch.path(), build.key},
      std::chrono::hours(1), settings);
  const Strings archives = Glob(scratch.path() + "/archives/*.tar.*");
  if (!installed.ok() || archives.size() != 1) {
    return Refused("cannot download Python {}: {}", build.version,
                   installed.ok() ? "uv kept no archive" : MessageOf(installed.status()))
        .Fix(
            "Point UV_PYTHON_INSTALL_MIRROR at a mirror of python-build-standalone, or list builds "
            "of your own in UV_PYTHON_DOWNLOADS_JSON_URL. Or install that Python on the hosts.");
  }
  const std::string prefix = scratch.path() + "/" + build.key;
  const std::string series = Version::Of(version).Text(2);
  for (const std::string& part :
       {"bin/python" + series, Format("include/python{}/Python.h", series)}) {
    if (Exists(Format("{}/{}", prefix, part))) continue;
    return Corrupt("{} has no {}", RedactUrl(build.url), part)
        .Fix("Use a build that is laid out as python-build-standalone's install_only ones.");
  }
  lock::Interpreter pin;
  const std::string url = UrlWithoutSecrets(build.url);
  pin.set_version(build.version);
  pin.set_file(PercentDecode(BaseName(url)));
  ASSIGN_OR_RETURN(*pin.mutable_sha256(), Sha256OfFile(archives[0]));
  pin.set_size(FileSize(archives[0]).value_or(0));
  pin.set_unpacked_size(BytesBelow(prefix));
  RETURN_IF_ERROR(Rename(archives[0], cache.Path(pin.sha256())));
  return pin;
}

}  // namespace gpuform::controller
