// Makes changes to folders durable.
#pragma once

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// Syncs each folder once. For one that is gone it syncs the nearest parent, which makes the
// deletion durable.
Status SyncFolders(const Strings& folders);

}  // namespace gpuform::agent
