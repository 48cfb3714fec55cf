#include "agent/inspect/boot_kernels.h"

#include <cstring>
#include <functional>

#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {

Strings InstalledKernels(const std::string& root) {
  Strings releases = ListFolder(ModulesFolder(root, "")).value_or(Strings());
  // A removed kernel leaves its folder behind.
  const auto boots = [&](const std::string& release) {
    return Exists(root + "/boot/vmlinuz-" + release) ||
           Exists(ModulesFolder(root, release) + "/vmlinuz");
  };
  if (Any(releases, boots)) std::erase_if(releases, std::not_fn(boots));
  std::ranges::sort(releases,
                    [](auto& a, auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return releases;
}

std::string ModulesFolder(const std::string& root, const std::string& kernel) {
  return root + (IsFolder(root + "/lib/modules") ? "/lib/modules/" : "/usr/lib/modules/") + kernel;
}

Strings IndexedModules(const std::string& folder) {
  Strings paths = Split(ReadFile(folder + "/modules.dep").value_or(""), "\n");
  for (std::string& line : paths) line.resize(std::min(line.find(':'), line.size()));
  return paths;
}

std::string InitramfsOf(const std::string& root, const std::string& kernel) {
  for (const std::string& name :
       {"initrd.img-" + kernel, "initramfs-" + kernel + ".img", "initrd-" + kernel}) {
    if (std::string path = Format("{}/boot/{}", root, name); Exists(path)) return path;
  }
  return "";
}

Strings RebuildInitramfsCommand(const std::string& initramfs, const std::string& kernel) {
  if (StrContains(initramfs, "/initrd.img-")) return {"update-initramfs", "-u", "-k", kernel};
  return {"dracut", "--force", "--kver", kernel};
}

}  // namespace gpuform::agent
