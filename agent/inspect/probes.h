// The probes themselves. They run vendors' code, so only the sandboxed child may call them.
#pragma once

#include <dlfcn.h>

#include "common/status.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// The target when no GPU is known: Blackwell's RTX PRO 6000, if the compiler supports it.
inline constexpr uint32_t kAssumedCapability = 120;

// Runs the probe that `request` selects. FAIL means that its subject is broken, and UNKNOWN that
// the probe could not tell.
probe::Result RunProbe(const probe::Request& request);

// One function for each kind of request. probe.proto describes them.
probe::Result ProbeCompiler(const probe::Compile& request);
probe::Result ProbeLibrary(const probe::Load& request);
probe::Result ProbeDriver(const probe::Driver& request);
probe::Result ProbeBaseline(const std::string& serialized_job);
probe::Result ProbeNvml(uint32_t fabric_wait_seconds);
probe::Result ProbeKernel(const probe::Kernel& request);
probe::Result ProbePeerCopies(const probe::PeerCopies& request);

// A result that is not PASS, with the message and the reason of `error`.
probe::Result ResultFromError(v1::Check::Result outcome, const Status& error);

// Adds the loader's configuration and every library loaded in this process to the result's inputs.
// A cached result is reused only while its inputs are unchanged.
void AddLoadedFiles(probe::Result& result);

// Compiles `source` with the NVRTC whose dlopen handle is `nvrtc`, and returns the cubin.
StatusOr<std::string> CompileWithNvrtc(void* nvrtc, const char* source, uint32_t capability);

// Calls a C function of `library` that returns a status code, and returns that code. Nothing checks
// the arguments' types, so they must match the function's exactly.
template <typename... Args>
StatusOr<int> CallByName(void* library, const char* name, Args... arguments) {
  auto* function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  if (function == nullptr) return Refused("it has no function {}", name);
  return function(arguments...);
}

}  // namespace gpuform::agent
