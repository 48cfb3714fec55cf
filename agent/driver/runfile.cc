#include "agent/driver/runfile.h"

#include <unistd.h>

#include "agent/driver/file_archive.h"
#include "agent/driver/kernels.h"
#include "agent/driver/naming.h"
#include "agent/driver/programs.h"
#include "agent/host/ldconfig.h"
#include "agent/host/log.h"
#include "agent/inspect/boot_kernels.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr char kRunfileState[] = "/var/lib/nvidia";
constexpr char kUninstaller[] = "nvidia-uninstall";

RunfileLog ReadRunfileLog(const Layout& layout) {
  return ParseRunfileLog(ReadFile(layout.root + kRunfileState + "/log").value_or(""));
}

// The log leaves out the modules that DKMS has built from the installer's source.
Strings PathsMadeByDkms(const Layout& layout, const std::string& version) {
  Strings paths = PathsBelow(Format("{}/usr/src/nvidia-{}", layout.root, version));
  const std::string tree = layout.root + "/var/lib/dkms/nvidia";
  std::ranges::move(PathsBelow(tree + "/" + version), std::back_inserter(paths));
  std::ranges::move(Glob(tree + "/kernel-*"), std::back_inserter(paths));
  for (const char* folder : {"updates/dkms", "extra", "kernel/drivers/video"}) {
    for (std::string& module :
         Glob(Format("{}/{}/nvidia*.ko*", ModulesFolder(layout.root, "*"), folder))) {
      if (IsNvidiaModuleFile(module)) paths.push_back(std::move(module));
    }
  }
  return paths;
}

// Rewrites modprobe's index for each kernel that has one of the runfile's modules, and the
// loader's cache.
Status RefreshIndexes(const Layout& layout, const stored::DriverSet::Runfile& kept) {
  for (const std::string& kernel : InstalledKernels(layout.root)) {
    const std::string folder = Format("/modules/{}/", kernel);
    if (Any(kept.paths(), [&](auto& path) { return StrContains(path, folder); }))
      RETURN_IF_ERROR(RunSystemProgram(layout, {"depmod", "-a", kernel}).status());
  }
  return RunLdconfig();
}

}  // namespace

RunfileLog ParseRunfileLog(const std::string& text) {
  RunfileLog log;
  const Strings lines = Split(text, "\n");
  // "1.0-57017208 (570.172.08)", or only the version.
  for (const std::string& word : Split(lines.empty() ? "" : lines[0], " ()")) {
    if (!DriverVersionIn(word).empty()) log.version = DriverVersionIn(word);
  }
  // Each entry starts with "KIND: PATH". 0 is a link, 1 a file, and any other what it displaced.
  for (const std::string& line : lines) {
    const size_t colon = line.find(": /");
    const auto kind =
        colon == std::string::npos ? std::nullopt : ParseNumber(line.substr(0, colon));
    if (kind) AddOnce(*kind <= 1 ? log.installed : log.displaced, line.substr(colon + 2));
  }
  return log;
}

std::string InstalledRunfileVersion(const Layout& layout) {
  const RunfileLog log = ReadRunfileLog(layout);
  const bool has_library = Any(log.installed, [&](const std::string& path) {
    return BaseName(path) == "libcuda.so." + log.version && Exists(path);
  });
  return has_library ? log.version : "";
}

StatusOr<stored::DriverSet::Runfile> KeepRunfile(const Layout& layout) {
  const RunfileLog log = ReadRunfileLog(layout);
  Strings paths = PathsBelow(layout.root + kRunfileState);
  for (const std::string& path : PathsMadeByDkms(layout, log.version)) AddOnce(paths, path);
  for (const std::string& path : log.installed) {
    if (Exists(path)) AddOnce(paths, path);
  }
  stored::DriverSet::Runfile kept;
  ASSIGN_OR_RETURN(*kept.mutable_sha256(), KeepPaths(layout, paths));
  kept.mutable_paths()->Assign(paths.begin(), paths.end());
  return kept;
}

Status RemoveRunfile(const Layout& layout, const stored::DriverSet::Runfile& kept) {
  // With its log gone, those paths may be the packages' by now.
  if (!Exists(layout.root + kRunfileState + "/log")) return OkStatus();
  const RunfileLog log = ReadRunfileLog(layout);
  // Only the uninstaller puts back what the installer displaced.
  const Status uninstalled =
      RunSystemProgram(layout, {kUninstaller, "--silent"}, std::chrono::hours(1)).status();
  if (!uninstalled.ok())
    LogWarning("the runfile's files are removed one by one: " + MessageOf(uninstalled));
  // The log comes early in the list, and so goes late. A folder goes only if it is empty.
  for (auto path = kept.paths().rbegin(); path != kept.paths().rend(); ++path) {
    if (uninstalled.ok() && Contains(log.displaced, *path)) continue;
    if (remove(path->c_str()) != 0 && errno != ENOENT && errno != ENOTEMPTY)
      return SystemError("cannot remove {}", *path);
  }
  return RefreshIndexes(layout, kept);
}

Status RestoreRunfile(const Layout& layout, const stored::DriverSet::Runfile& kept) {
  RETURN_IF_ERROR(RestorePaths(layout, kept.sha256()));
  return RefreshIndexes(layout, kept);
}

}  // namespace gpuform::agent
