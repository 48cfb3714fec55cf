// How systemd confines a service, and which folders it makes for it. See systemd.exec(5).
#pragma once

#include <map>

#include "agent/inspect/unit_file.h"
#include "agent/inspect/unit_syntax.h"

namespace gpuform::agent {

// The lines of [Service] that are in effect, by key.
using UnitLines = std::map<std::string, std::vector<Assignment>>;

// Fills in those parts of `file`, and sets the variables that name the folders, such as
// STATE_DIRECTORY. Call it before the unit's own variables are set.
void ReadConfinement(const UnitLines& lines, UnitFile& file);

}  // namespace gpuform::agent
