// Which files of a source folder are hashed, built and bundled. A playbook often lies in the
// project that it installs, so that folder may also hold gpuform's own files, and secrets.
#pragma once

#include "common/status.h"
#include "common/text.h"

namespace gpuform::controller {

// Lists a source folder's files, relative and sorted, without build output, caches and version
// control.
StatusOr<Strings> FilesToBuild(const std::string& folder);

// Those of them that are hashed and bundled: not what git ignores, credentials, or what gpuform
// writes.
StatusOr<Strings> SourceFiles(const std::string& folder);

}  // namespace gpuform::controller
