// Which drivers, GPUs and C libraries work with which CUDA release. A release or a GPU that is
// newer than these tables is assumed to work.
#pragma once

#include <optional>
#include <string>

#include "common/version.h"

namespace gpuform {

// A compute capability is held as one number: 120 for 12.0.
inline constexpr uint32_t kFirstBlackwell = 100;
// "12.0" for 120.
std::string CapabilityText(uint32_t capability);
// Accepts 12.0, 12, 120, sm_120 and sm_120f. Returns nothing for other text.
std::optional<uint32_t> ParseCapability(std::string_view text);

// The oldest driver branch that runs any toolkit of that major.
uint32_t MinimumDriverFor(uint32_t cuda_major);
// The driver branch that was released with CUDA X.Y. 0 if that release is not in the table.
uint32_t DriverReleasedWith(const Version& toolkit);
// The newest X.Y in the table that came with that branch or an earlier one. Empty if none did.
Version NewestCudaOf(uint32_t branch);
// The oldest driver branch that can compile PTX of that version. 0 for PTX older than the table.
uint32_t DriverForPtx(uint32_t major, uint32_t minor);

// The first release that compiles for a GPU. Empty if every release does, or the GPU is unknown.
Version FirstToolkitFor(uint32_t capability);
// Whether `toolkit` is new enough for the GPU, and has not dropped it.
bool CompilesFor(const Version& toolkit, uint32_t capability);
// The first release whose maths headers agree with that glibc. Empty if every release's do.
Version FirstToolkitForGlibc(const Version& glibc);

// The CUDA major that a soname implies: 12 for libcudart.so.12, and for a wheel's renamed
// libcudart-1a2b3c4d.so.12.8.90. 0 if the name does not imply one.
uint32_t CudaMajorOf(std::string_view soname);

// The two ways in which a playbook gets a host the driver `branch`, as a finding's fix.
std::string DriverUpgradeSteps(uint32_t branch);

}  // namespace gpuform
