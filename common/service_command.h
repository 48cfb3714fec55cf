// The rules for a service's `command`, by which the controller reads a playbook and the agent
// checks a request.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

// InvalidArgument, with a sentence for the playbook's author, if no unit could run `command`. It
// quotes no argument, since one may be a secret.
Status ValidateCommand(const Strings& command);

// Whether `name` can be a unit's User or Group: a name or a number.
bool IsAccountName(const std::string& name);

// Whether systemd reads `path` as it is written, in a setting that takes no quotes.
bool IsPlainUnitPath(const std::string& path);

// The indexes of the words that hold a key, a password or a URL with a login.
std::vector<size_t> SecretWordsOf(const Strings& command);

}  // namespace gpuform
