// The readers of a stack's larger sections. Each reports errors through the Yaml values that it is
// given, and goes on.
#pragma once

#include <functional>

#include "controller/playbook/playbook.h"

namespace gpuform::controller {

// Reads an absolute path on the node, without repeated or trailing slashes. Empty if it is absent
// or invalid.
std::string ReadNodePath(const Yaml& value);

// Returns the items of a list. If there are more than `most`, reports that and returns none.
std::vector<Yaml> ListOfAtMost(const Yaml& list, size_t most);

// Reads a URL, or a path that may be relative to `folder`, the playbook's. Empty if it is absent.
std::string ReadMirror(const Yaml& value, const std::string& folder);

void ReadRequirements(const Yaml& section, v1::Stack& stack);
void ReadDriver(const Yaml& section, const std::string& folder, StackSpec& spec);

// `folder` is where the playbook is.
void ReadPythons(const Yaml& list, const std::string& folder, StackSpec& spec);

// Call it after ReadPythons, since a service names an environment. `read_toolkit` gives the X.Y of
// a reference to one of the stack's toolkits.
void ReadServices(const Yaml& list, const std::function<std::string(const Yaml&)>& read_toolkit,
                  v1::Stack& stack);

}  // namespace gpuform::controller
