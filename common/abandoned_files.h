// What a PendingFile leaves behind when its process is killed. Its writer holds a lock on it, so
// no clock is needed to tell it from one that is still being written.
#pragma once

#include <string>

#include "common/text.h"

namespace gpuform {

bool IsBeingWritten(const std::string& path);
// The paths of those in `folder` that were to get a name which matches the shell pattern.
Strings AbandonedFiles(const std::string& folder, const std::string& pattern = "*");

}  // namespace gpuform
