// Which drivers, GPUs and C libraries go with which CUDA release. A release or a GPU that is newer
// than these tables is never called wrong by them.
#pragma once

#include <optional>
#include <string>

#include "common/version.h"

namespace gpuform {

// Compute capabilities are numbers: 120 for 12.0.
inline constexpr uint32_t kFirstBlackwell = 100;
std::string CapabilityText(uint32_t capability);
// From 12.0, 12, 120, sm_120 or sm_120f.
std::optional<uint32_t> ParseCapability(std::string_view text);

// The oldest driver branch that runs any toolkit of that major.
uint32_t LowestDriver(uint32_t cuda_major);
// The branch that came with CUDA X.Y, and that first compiles PTX of that version. 0 if not known.
uint32_t OwnDriver(const Version& toolkit);
uint32_t DriverForPtx(uint32_t major, uint32_t minor);

// The first release that compiles for a GPU. Empty if any does, or it is not known.
Version FirstToolkitFor(uint32_t capability);
bool CompilesFor(const Version& toolkit, uint32_t capability);
// The first release whose maths headers agree with that glibc. Empty if any does.
Version FirstToolkitForGlibc(const Version& glibc);

// The CUDA major that a library belongs to, if its name tells: 12 for libcudart.so.12, and for a
// wheel's renamed libcudart-1a2b3c4d.so.12.8.90. Else 0.
uint32_t CudaMajorOf(std::string_view soname);

// Numbered steps that bring a host with that /etc/os-release to a driver branch.
std::string DriverUpgradeSteps(const std::string& os_release, uint32_t branch);

}  // namespace gpuform
