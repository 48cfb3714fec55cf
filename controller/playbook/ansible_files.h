// Finds and reads the files that make up an Ansible inventory. It runs none of them.
#pragma once

#include <string>

#include "controller/playbook/inventory.h"

namespace gpuform::controller {

// Judges by content. True for a folder, and for a script or a plugin's settings, which loading
// then refuses.
bool IsAnsibleInventory(const std::string& path);

// Reads a file or a folder, and its group_vars/ and host_vars/. The error lists every problem in
// every file.
StatusOr<Inventory> LoadAnsibleInventory(const std::string& path);

}  // namespace gpuform::controller
