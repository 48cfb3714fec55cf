// Finds drift in what the stack depends on and gpuform does not own: the driver, the loader's other
// files, and the units' own files.
#pragma once

#include <optional>

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "common/text.h"

namespace gpuform::agent {

// The subject of the drift for libraries that have changed under the loaded module.
inline constexpr char kDriverSubject[] = "the driver";

struct DriverChange {
  // The versions of the loaded kernel module, and of the libraries on disk.
  std::string module;
  std::string libraries;
  // The real paths of the libraries that were replaced.
  Strings files;
};

// Set if the driver's libraries were replaced under the loaded module since the stack was applied.
std::optional<DriverChange> FindDriverChange(const Layout& layout, const Records& records);

// Adds such drift to a status report, and marks the node as drifted if there is any. What the
// playbook waives is not drift.
void AddOutsideDrift(const Layout& layout, const Records& records, v1::Report& report);

}  // namespace gpuform::agent
