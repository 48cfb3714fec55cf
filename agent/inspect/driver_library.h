// Checks that a process gets the driver's own libcuda, and not a link stub or an unsuitable
// cuda-compat copy that comes earlier in the loader's search.
#pragma once

#include <string>

#include "common/elf.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

inline constexpr char kDriverLibrary[] = "libcuda.so.1";

// Whether `elf` is a link stub for libcuda, whatever its name: it defines the driver's functions,
// but imports nothing with which to reach a device.
bool IsDriverStub(const ElfFile& elf);

// The fix for a stub that was copied or linked into a folder of real libraries.
std::string HowToRemoveStub(const std::string& path);

// Whether any GPU is a consumer model, on which a newer cuda-compat does not work.
bool LacksForwardCompatibility(const probe::Gpus& gpus);

// The request that probes libcuda on a host with these GPUs. The caller sets its sandbox.
probe::Request DriverProbeFor(const probe::Gpus& gpus);

}  // namespace gpuform::agent
