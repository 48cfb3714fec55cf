// The readers of a stack's larger sections. Each complains through the values that it is given.
#pragma once

#include <functional>

#include "controller/playbook/playbook.h"

namespace gpuform::controller {

// The absolute path of something on the node, tidied. Empty if it is absent or wrong.
std::string ReadNodePath(const Yaml& value);

// The items of a list, or after a complaint none.
std::vector<Yaml> ListOfAtMost(const Yaml& list, size_t most);

void ReadRequirements(const Yaml& section, v1::Stack& stack);

// `folder` is where the playbook is.
void ReadPythons(const Yaml& list, const std::string& folder, StackSpec& spec);

// After ReadPythons. `read_toolkit` gives the X.Y of a reference to one of the stack's toolkits.
void ReadServices(const Yaml& list, const std::function<std::string(const Yaml&)>& read_toolkit,
                  v1::Stack& stack);

}  // namespace gpuform::controller
