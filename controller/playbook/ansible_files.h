// Finds and reads the files that make up an Ansible inventory. It runs none of them.
#pragma once

#include <string>

#include "controller/playbook/inventory.h"

namespace gpuform::controller {

// Decides by content, not by name. True for a folder. Also true for an inventory script or a
// plugin's settings, so that LoadAnsibleInventory can explain why they are refused.
bool IsAnsibleInventory(const std::string& path);

// Reads a file or a folder, and its group_vars/ and host_vars/. The error lists every problem in
// every file.
StatusOr<Inventory> LoadAnsibleInventory(const std::string& path);

}  // namespace gpuform::controller
