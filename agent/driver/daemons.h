// The units that belong to the driver or watch it, which a reload stops and starts by itself.
#pragma once

#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

inline constexpr char kPersistenceDaemon[] = "nvidia-persistenced.service";
inline constexpr char kFabricManagerUnit[] = "nvidia-fabricmanager.service";
inline constexpr char kMigManagerUnit[] = "nvidia-mig-manager.service";

bool IsDriverDaemon(const std::string& unit);
bool IsUnitEnabled(const std::string& unit);

// Fills in which of them run, and which of the driver's own start at boot.
void RecordDriverDaemons(stored::DriverSet& set);

// Stops those that run and are not `spared`, the monitors first.
Status StopDriverDaemons(const Strings& spared = {});

// Enables those of the driver's own units that the set has enabled, and disables the others.
Status EnableDriverDaemons(const stored::DriverSet& set);
// Starts those that the set has running, and waits for each. The GPUs work without them, so the
// only error is that of Fabric Manager on a host that `has_switches`. Many images enable it on any
// host.
Status StartDriverDaemons(const stored::DriverSet& set, bool has_switches);

}  // namespace gpuform::agent
