// Drift in what the stack rests on and gpuform does not own: the driver, other files of the loader,
// and the units' own files.
#pragma once

#include <optional>

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "common/text.h"

namespace gpuform::agent {

struct DriverChange {
  // Versions.
  std::string module;
  std::string libraries;
  Strings files;
};

// Set if the driver's libraries were replaced under the loaded module since the stack was applied.
std::optional<DriverChange> FindDriverChange(const Layout& layout, const Records& records);

// Adds its findings to a status, and sets the state. What the playbook waives is not drift.
void AddOutsideDrift(const Layout& layout, const Records& records, v1::Report& report);

}  // namespace gpuform::agent
