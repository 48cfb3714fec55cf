// The probes themselves. They run vendors' code, so only the sandboxed child may call them.
#pragma once

#include <dlfcn.h>

#include "common/status.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// What is compiled for when no GPU is known: Blackwell's RTX PRO 6000, if the compiler has it.
inline constexpr uint32_t kAssumedCapability = 120;

// It needs crt, CCCL, the runtime and the driver's link stub, as a framework's kernel does.
inline constexpr char kTestKernel[] = R"(
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
__global__ void scale(__half* x) { x[threadIdx.x] = __hmul(x[threadIdx.x], x[0]); }
int main() {
  scale<<<1, 32>>>(nullptr);
  return cuInit(0) + cudaDeviceSynchronize();
}
)";

probe::Result RunProbe(const probe::Request& request);

probe::Result ProbeCompiler(const probe::Compile& request);
probe::Result ProbeLibrary(const probe::Load& request);
probe::Result ProbeDriver(const probe::Driver& request);
probe::Result ProbeBaseline(const std::string& serialized_job);
probe::Result ProbeNvml();
probe::Result ProbeKernel(const probe::Kernel& request);

// Adds the loader's files, and every library that this process has loaded, to the inputs.
void AddLoadedFiles(probe::Result& result);

// Returns the cubin.
StatusOr<std::string> CompileWithNvrtc(void* nvrtc, const char* source, uint32_t capability);

// Calls a library's C function that returns a status code. The arguments' types must be its own.
template <typename... Args>
StatusOr<int> CallByName(void* library, const char* name, Args... arguments) {
  auto* function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  if (function == nullptr) return Refused("it has no function {}", name);
  return function(arguments...);
}

}  // namespace gpuform::agent
