// The probes themselves. They run vendors' code, so only the sandboxed child may call them.
#pragma once

#include "gpuform/internal/probe.pb.h"

namespace gpuform {

// What is compiled for when no GPU is known: Blackwell's RTX PRO 6000, if the compiler has it.
inline constexpr uint32_t kAssumedCapability = 120;

probe::Result RunProbe(const probe::Request& request);

probe::Result ProbeCompiler(const probe::Compile& request);
probe::Result ProbeLibrary(const probe::Load& request);

}  // namespace gpuform
