// Reads Ansible's inventories in INI form.
#pragma once

#include <string_view>

#include "controller/playbook/ansible_groups.h"

namespace gpuform::controller {

// Whether `text` looks like an INI inventory. False for YAML, even if it is broken, and for a file
// that has only comments.
bool IsAnsibleIni(std::string_view text);

// Adds what `text` declares to `groups`. `problems` must outlive them.
void ReadAnsibleIni(std::string_view text, Problems& problems, AnsibleGroups& groups);

}  // namespace gpuform::controller
