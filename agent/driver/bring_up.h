// Loads a driver that is on the disk, starts what belongs to it, and proves that its GPUs work.
#pragma once

#include "agent/driver/parameters.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// Loads the set's modules for CUDA, makes their device files, and starts its daemons. It fails if
// the module that then runs has another version. Safe to repeat. An error has the id driver.start.
Status BringUpDriver(const Layout& layout, const stored::DriverSet& set);

Status SetPersistenceMode(const Layout& layout, bool is_on);

// Fails unless NVML offers each of these GPUs, each joins its fabric, and each that is idle runs a
// kernel. An error has the id driver.start.
Status ProveGpus(const Layout& layout, const Strings& bus_ids);

// NVIDIA's CDI specs that name a driver's libraries, as they are now.
std::vector<stored::DriverSwitch::CdiSpec> ReadDriverCdiSpecs(const Layout& layout);
inline constexpr char kCdiGenerator[] = "nvidia-ctk";
// Writes those specs again for the driver that runs, if the host has the program for that.
Status GenerateCdiSpecs(const Layout& layout, const stored::DriverSwitch& change);
Status RestoreCdiSpecs(const stored::DriverSwitch& change);

}  // namespace gpuform::agent
