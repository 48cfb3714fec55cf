// Ansible's YAML and JSON: inventories and files of variables. Nothing here throws. It does not
// use `Yaml`, which refuses what Ansible allows and quotes values, perhaps passwords, in errors.
#pragma once

#include <string>

#include "controller/playbook/ansible_groups.h"

namespace gpuform::controller {

// kOther is left to gpuform's own reader, which then says what is wrong with it.
enum class YamlKind { kEmpty, kAnsible, kPlugin, kOther };
YamlKind KindOfYaml(const std::string& text);

// Complains if it is not.
bool IsYaml(const std::string& text, Problems& problems);

// Each adds what `text` declares. `problems` must outlive what is added.
void ReadAnsibleYaml(const std::string& text, Problems& problems, AnsibleGroups& groups);
void ReadAnsibleVariables(const std::string& text, Problems& problems, AnsibleVariables& variables);

}  // namespace gpuform::controller
