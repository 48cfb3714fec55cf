// Which files of a source folder are hashed, built and bundled. A playbook often lies in the
// project that it installs, so that folder may also hold gpuform's own files, and secrets.
#pragma once

#include "common/status.h"
#include "common/text.h"

namespace gpuform::controller {

// Lists a source folder's files, relative and sorted. It leaves out build output, caches, version
// control, credentials, what gpuform writes, and what git ignores outside the Python packages.
StatusOr<Strings> SourceFiles(const std::string& folder);

}  // namespace gpuform::controller
