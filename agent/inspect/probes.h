// The probes themselves. They run vendors' code, so only the sandboxed child may call them.
#pragma once

#include <dlfcn.h>

#include "common/status.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform {

// What is compiled for when no GPU is known: Blackwell's RTX PRO 6000, if the compiler has it.
inline constexpr uint32_t kAssumedCapability = 120;

probe::Result RunProbe(const probe::Request& request);

probe::Result ProbeCompiler(const probe::Compile& request);
probe::Result ProbeLibrary(const probe::Load& request);
probe::Result ProbeNvml();

// Calls a library's C function that returns a status code. The arguments' types must be its own.
template <typename... Args>
StatusOr<int> CallByName(void* library, const char* name, Args... arguments) {
  auto* function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  if (function == nullptr) return Refused("it has no function {}", name);
  return function(arguments...);
}

}  // namespace gpuform
