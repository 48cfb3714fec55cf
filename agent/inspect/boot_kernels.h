// The installed kernels, and where their files are. `root` is the folder that stands for /.
#pragma once

#include "common/text.h"

namespace gpuform::agent {

// Their releases, oldest first. The next boot is taken to start the last.
Strings InstalledKernels(const std::string& root);

std::string ModulesFolder(const std::string& root, const std::string& kernel);
// The files that modules.dep in such a folder lists, relative to it. modprobe loads no others.
Strings IndexedModules(const std::string& folder);

// The path of a kernel's initramfs. Empty if it has none.
std::string InitramfsOf(const std::string& root, const std::string& kernel);
// The command that writes that file again.
Strings RebuildInitramfsCommand(const std::string& initramfs, const std::string& kernel);

}  // namespace gpuform::agent
