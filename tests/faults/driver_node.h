// A node with a GPU and a packaged driver, which can reboot. Its programs are stand-ins.
#pragma once

#include <functional>

#include "gpuform/v1/report.pb.h"

namespace gpuform::agent::faults {

// Each boots a bare node. The first has the old driver loaded, and the second only nouveau.
void HaveOldDriver();
void HaveNouveau();
// From now on, a driver that has been loaded cannot be unloaded.
void GiveConsoleToDriver();

// Runs a command and the reboots that it asks for. Returns the report of its end.
v1::Report AcrossReboots(const std::function<v1::Report()>& command);
// Boots the node if it is down, and lets gpuform's units finish, which must need no daemon. Then it
// tidies up, as the next command would.
v1::Report RecoverDriverNode();

}  // namespace gpuform::agent::faults
