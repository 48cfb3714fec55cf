// Ansible's YAML and JSON: inventories and files of variables. Nothing here throws. It does not
// use `Yaml`, which refuses what Ansible allows and quotes values, perhaps passwords, in errors.
#pragma once

#include <string>

#include "controller/playbook/ansible_groups.h"

namespace gpuform::controller {

// What a YAML file is, by its shape. kOther goes to the reader of gpuform's own inventories.
enum class YamlKind { kEmpty, kAnsible, kPlugin, kOther };
YamlKind KindOfYaml(const std::string& text);

// Whether `text` parses. If not, the reason is added to `problems`.
bool IsYaml(const std::string& text, Problems& problems);

// Each adds what `text` declares. `problems` must outlive what is added.
void ReadAnsibleYaml(const std::string& text, Problems& problems, AnsibleGroups& groups);
void ReadAnsibleVariables(const std::string& text, Problems& problems, AnsibleVariables& variables);

}  // namespace gpuform::controller
