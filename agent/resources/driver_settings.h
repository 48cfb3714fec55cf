// The files that give the driver its settings at each boot.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// It sorts last, since of two `options` for one parameter the later counts.
std::string ModprobeSettingsFile(const Layout& layout);

// Asks for those files, if the stack has a driver that gpuform installs.
void AskForDriverSettings(NodePlan& plan);

// Whether `path` is one of them, or a folder that is made for one.
bool IsDriverSetting(const Layout& layout, const std::string& path);

}  // namespace gpuform::agent
