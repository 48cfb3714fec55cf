// Tells the driver's libcuda from the files that can be loaded in its place.
#pragma once

#include <string>

#include "common/elf.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

inline constexpr char kDriverLibrary[] = "libcuda.so.1";

// The check that loads it, and the id that the check has when another file wins. The evidence of a
// failure has two lines: its cause, and its fix.
inline constexpr char kDriverLoadCheck[] = "driver.load";
inline constexpr char kDriverCopyCheck[] = "driver.copy";

// Whether the file has the driver's functions and no way to reach a device, under whatever name.
bool IsDriverStub(const ElfFile& elf);

// The fix for a stub that was copied or linked into a folder of real libraries.
std::string HowToRemoveStub(const std::string& path);

// Whether the GPUs are of a kind on which a newer cuda-compat does not work.
bool LacksForwardCompatibility(const probe::Gpus& gpus);

// The probe for a host that has these GPUs. It has no sandbox yet.
probe::Request DriverProbeFor(const probe::Gpus& gpus);

}  // namespace gpuform::agent
