#include "agent/driver/kernels.h"

#include "agent/driver/programs.h"
#include "agent/host/boot.h"
#include "agent/host/file_system.h"
#include "agent/inspect/boot_kernels.h"
#include "agent/inspect/initramfs.h"
#include "common/folder.h"
#include "common/mapped_file.h"

namespace gpuform::agent {
namespace {

// Debian's nvidia-current-open-uvm.ko.xz is nvidia_uvm once it is loaded.
std::string LoadedNameOf(const std::string& file) {
  const std::string name = BaseName(file);
  Strings words = Split(name.substr(0, name.find(".ko")), "-_");
  std::erase_if(words, [](auto& word) { return word == "current" || word == "open"; });
  return Join(words, "_");
}

}  // namespace

Strings KernelsToServe(const Layout& layout) {
  Strings kernels = {KernelRelease(layout)};
  if (const Strings all = InstalledKernels(layout.root); !all.empty()) AddOnce(kernels, all.back());
  return kernels;
}

bool HasKernelHeaders(const Layout& layout, const std::string& kernel) {
  return IsFolder(ModulesFolder(layout.root, kernel) + "/build");
}

std::map<std::string, std::string> NvidiaModuleFiles(const Layout& layout,
                                                     const std::string& kernel) {
  const std::string folder = ModulesFolder(layout.root, kernel);
  std::map<std::string, std::string> files;
  for (const std::string& path : IndexedModules(folder)) {
    if (IsNvidiaModuleFile(path) && Exists(folder + "/" + path))
      files.try_emplace(LoadedNameOf(path), folder + "/" + path);
  }
  return files;
}

bool IsNvidiaModuleFile(const std::string& path) {
  return Contains(kNvidiaModules, LoadedNameOf(path));
}

bool IsKnownToModprobe(const Layout& layout, const std::string& kernel, const std::string& module) {
  return Any(IndexedModules(ModulesFolder(layout.root, kernel)),
             [&](auto& path) { return LoadedNameOf(path) == module; });
}

std::string ModuleField(const Layout& layout, const std::string& file, const std::string& field) {
  return std::string(Trim(RunSystemProgram(layout, {"modinfo", "-F", field, file}).value_or("")));
}

std::string ModuleVersionOnDisk(const Layout& layout, const std::string& kernel) {
  const auto files = NvidiaModuleFiles(layout, kernel);
  return files.contains("nvidia") ? ModuleField(layout, files.at("nvidia"), "version") : "";
}

Status RefreshInitramfs(const Layout& layout, const std::string& kernel,
                        const std::function<bool(const GpuModulesInInitramfs&)>& is_stale) {
  const std::string path = InitramfsOf(layout.root, kernel);
  if (path.empty()) return OkStatus();
  {
    ASSIGN_OR_RETURN(const MappedFile image, MappedFile::Open(path));
    if (!is_stale(ReadGpuModules(image.bytes()))) return OkStatus();
  }
  RETURN_IF_ERROR(
      RunSystemProgram(layout, RebuildInitramfsCommand(path, kernel), std::chrono::hours(1))
          .status());
  return SyncFileSystem(Parent(path));
}

Status CheckRoomForInitramfs(const Layout& layout, const Strings& kernels) {
  for (const std::string& kernel : kernels) {
    const std::string path = InitramfsOf(layout.root, kernel);
    if (path.empty()) continue;
    ASSIGN_OR_RETURN(const DiskSpace space, DiskSpaceAt(path));
    const uint64_t size = FileSize(path).value_or(0);
    if (space.free_bytes >= size) continue;
    return Refused("a driver's packages rebuild {}, which needs {}, and only {} is free", path,
                   HumanBytes(size), HumanBytes(space.free_bytes))
        .Id(FindingId::kDiskFull)
        .Fix("Remove a kernel that is no longer needed.");
  }
  return OkStatus();
}

}  // namespace gpuform::agent
