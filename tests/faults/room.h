// A node of the harness's own: a root in memory, in namespaces for mounts and processes. It has a
// tmpfs for each volume, this machine's ldconfig, and little else.
#pragma once

#include "common/text.h"

namespace gpuform::agent::faults {

// Where the files that are built beside the harness appear.
inline constexpr char kSupplies[] = "/srv";

// Runs this program again as process 1 there, from the path `program`. Returns its exit status.
int RunInRoom(const std::string& program, const Strings& arguments);
bool IsInRoom();

}  // namespace gpuform::agent::faults
