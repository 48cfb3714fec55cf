#include "agent/planning/installed_versions.h"

#include <nlohmann/json.hpp>

#include "agent/host/safe_path.h"
#include "agent/inspect/python_environment.h"
#include "agent/inspect/releases.h"
#include "common/folder.h"
#include "common/json_limits.h"
#include "common/wheel_labels.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxVersionFileBytes = 1 << 20;

// Empty if the toolkit has no version.json, as one from apt need not.
Version VersionInManifest(const std::string& toolkit) {
  const std::string text =
      ReadFileSafely(toolkit + "/version.json", kMaxVersionFileBytes).value_or("");
  if (!CheckJsonLimits(text).ok()) return {};
  const auto json = nlohmann::json::parse(text, nullptr, false);
  const nlohmann::json::json_pointer pointer("/cuda/version");
  if (!json.is_object() || !json.contains(pointer) || !json[pointer].is_string()) return {};
  return Version::Of(json[pointer].get<std::string>());
}

// Unset if the folder holds no toolkit, like the one that an uninstall leaves behind.
std::optional<v1::InstalledToolkit> ReadToolkitVersion(const std::string& folder) {
  v1::InstalledToolkit toolkit;
  toolkit.set_path(Printable(folder));
  if (const Version stated = VersionInManifest(folder); stated.size() >= 2) {
    toolkit.set_version(stated.Text(2));
    // Old releases have a date in the third field.
    if (stated.size() == 3 && stated[2] < 100) toolkit.set_release(stated.Text(3));
    return toolkit;
  }
  for (const std::string& runtime : Glob(folder + "/lib*/libcudart.so.*.*")) {
    const Version in_name = Version::Of(ReleaseInName(runtime, 2));
    if (in_name.size() < 2) continue;
    toolkit.set_version(in_name.Text(2));
    return toolkit;
  }
  // A compiler alone is a toolkit, though of a version that is not known.
  if (Exists(folder + "/bin/nvcc")) return toolkit;
  return std::nullopt;
}

// A user may have written the text, so nothing but a version is passed on.
std::string VersionOrEmpty(const std::string& text) {
  constexpr size_t kMaxVersionBytes = 80;
  return text.size() <= kMaxVersionBytes && IsWord(text, "._+!-~") ? text : "";
}

// Unset if the site-packages folder has no torch. Its version is empty if no file tells it.
std::optional<v1::FoundEnvironment::Package> ReadTorchIn(const std::string& site) {
  constexpr std::string_view kPrefix = "torch-";
  constexpr std::string_view kSuffix = ".dist-info";
  std::string recorded;
  for (const std::string& name : ListFolder(site).value_or(Strings())) {
    if (!GlobMatches("torch-[0-9]*.dist-info", name)) continue;
    recorded = name.substr(kPrefix.size(), name.size() - kPrefix.size() - kSuffix.size());
  }
  const auto source = ReadFileSafely(site + "/torch/version.py", kMaxVersionFileBytes);
  if (recorded.empty() && !source.ok()) return std::nullopt;
  const auto stated = [&](const char* name) {
    return VersionOrEmpty(AssignedPythonString(source.value_or(""), name).value_or(""));
  };
  v1::FoundEnvironment::Package torch;
  torch.set_name("torch");
  // version.py has the build's label even where the wheel's name lacks it, as on PyPI.
  torch.set_version(stated("__version__"));
  if (!StrContains(torch.version(), "+") && !recorded.empty())
    torch.set_version(VersionOrEmpty(recorded));
  torch.set_cuda(stated("cuda"));
  if (torch.cuda().empty()) torch.set_cuda(CudaInVersion(torch.version()));
  return torch;
}

}  // namespace

void AddInstalledToolkits(const Layout& layout, v1::Report& report) {
  const std::optional<std::string> default_folder = RealPath(layout.DefaultToolkit());
  Strings listed;
  for (v1::InstalledToolkit& toolkit : *report.mutable_toolkits()) {
    const std::optional<std::string> folder = RealPath(toolkit.path());
    toolkit.set_is_default(folder && folder == default_folder);
    if (folder) listed.push_back(*folder);
  }
  Strings candidates = Glob(layout.Toolkit("[0-9]*.[0-9]*"));
  candidates.push_back(layout.DefaultToolkit());
  for (const std::string& path : candidates) {
    const std::optional<std::string> folder = RealPath(path);
    if (!folder || Contains(listed, *folder)) continue;
    listed.push_back(*folder);
    std::optional<v1::InstalledToolkit> toolkit = ReadToolkitVersion(path);
    if (!toolkit) continue;
    toolkit->set_is_default(folder == default_folder);
    *report.add_toolkits() = *std::move(toolkit);
  }
}

v1::FoundEnvironment ReadInstalledTorch(const std::string& path) {
  v1::FoundEnvironment environment;
  environment.set_path(Printable(path));
  const StatusOr<PythonLocation> location = LocatePython(path);
  if (!location.ok()) return environment;
  environment.set_kind(location->kind);
  environment.set_python(Printable(location->version));
  for (const std::string& site : location->sites) {
    std::optional<v1::FoundEnvironment::Package> torch = ReadTorchIn(site);
    if (!torch) continue;
    // The first on the path is the one that Python imports.
    *environment.add_packages() = *std::move(torch);
    break;
  }
  return environment;
}

}  // namespace gpuform::agent
