// Runs a kernel on one GPU through the driver's API, and checks every number that it gives.
#include <dlfcn.h>

#include <array>

#include "agent/inspect/cuda_driver.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

constexpr uint32_t kBlocks = 4096;
constexpr uint32_t kThreads = 256;

constexpr char kSource[] = R"(extern "C" __global__ void square(unsigned* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = i * i + 7;
})";

// The same, for a host that has no NVRTC.
constexpr char kPtx[] = R"(.version 6.0
.target sm_50
.address_size 64
.visible .entry square(.param .u64 out) {
  .reg .b32 %r<6>;
  .reg .b64 %rd<5>;
  ld.param.u64 %rd1, [out];
  cvta.to.global.u64 %rd2, %rd1;
  mov.u32 %r1, %ctaid.x;
  mov.u32 %r2, %ntid.x;
  mov.u32 %r3, %tid.x;
  mad.lo.s32 %r4, %r1, %r2, %r3;
  mad.lo.s32 %r5, %r4, %r4, 7;
  mul.wide.u32 %rd3, %r4, 4;
  add.s64 %rd4, %rd2, %rd3;
  st.global.u32 [%rd4], %r5;
  ret;
})";

// Returns the evidence.
StatusOr<std::string> RunTestKernel(const probe::Kernel& request) {
  std::string code = kPtx;
  std::string compiler = "the driver";
  void* nvrtc = nullptr;
  for (const std::string& file : request.nvrtc()) nvrtc = dlopen(file.c_str(), RTLD_NOW);
  // If NVRTC is broken, another check reports that, and this one uses the PTX.
  if (const auto cubin =
          nvrtc == nullptr ? NotFound("") : CompileWithNvrtc(nvrtc, kSource, request.capability());
      cubin.ok()) {
    code = *cubin;
    compiler = "NVRTC";
  }
  ASSIGN_OR_RETURN(const CudaDriver driver, CudaDriver::Start({request.uuid()}));
  void* module = nullptr;
  void* function = nullptr;
  void* const none = nullptr;
  uint64_t memory = 0;
  std::vector<uint32_t> numbers(size_t{kBlocks} * kThreads);
  const size_t bytes = numbers.size() * sizeof(uint32_t);
  std::array<void*, 1> parameters = {&memory};
  RETURN_IF_ERROR(driver.Enter(0).status());
  RETURN_IF_ERROR(driver.Call("cuModuleLoadData", &module, code.c_str()));
  RETURN_IF_ERROR(driver.Call("cuModuleGetFunction", &function, module, "square"));
  RETURN_IF_ERROR(driver.Call("cuMemAlloc_v2", &memory, bytes));
  RETURN_IF_ERROR(driver.Call("cuLaunchKernel", function, kBlocks, 1U, 1U, kThreads, 1U, 1U, 0U,
                              none, parameters.data(), none));
  RETURN_IF_ERROR(driver.Call("cuCtxSynchronize"));
  RETURN_IF_ERROR(driver.Call("cuMemcpyDtoH_v2", numbers.data(), memory, bytes));
  for (uint32_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != i * i + 7) {
      return WithReason(Refused("result {} is {}, and should be {}", i, numbers[i], i * i + 7),
                        v1::Check::WRONG_RESULTS);
    }
  }
  return Format("it ran a kernel that {} compiled, and all {} results are right", compiler,
                numbers.size());
}

}  // namespace

probe::Result ProbeKernel(const probe::Kernel& request) {
  return ResultOfGpuTest(RunTestKernel(request));
}

}  // namespace gpuform::agent
