// Runs a kernel on one GPU through the driver's API, and checks every number that it gives.
#include <dlfcn.h>

#include <array>

#include "agent/host/sandbox.h"
#include "agent/inspect/probes.h"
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

// Explains a CUresult.
const char* DescribeCudaError(int code) {
  switch (code) {
    case 2:
      return "out of memory";
    case 34:
      return "libcuda.so.1 is a stub";
    case 46:
      return "the GPU is busy or unavailable";
    case 100:
      return "no device can be opened";
    case 209:
      return "no code for this GPU";
    case 214:
      return "an uncorrectable ECC error";
    case 222:
      return "the PTX is newer than the driver";
    case 802:
      return "the system is not ready: is Fabric Manager running?";
    case 803:
      return "libcuda.so.1 and the kernel module differ in version";
    case 804:
      return "forward compatibility does not work on this GPU";
    default:
      return "see CUresult in cuda.h";
  }
}

// Returns the evidence. After a failure, `inconclusive` says that it is no fault of the GPU.
StatusOr<std::string> RunTestKernel(const probe::Kernel& request, bool& inconclusive) {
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
  setenv("CUDA_VISIBLE_DEVICES", request.uuid().c_str(), 1);
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return Refused("{}", dlerror());
  const auto call = [&](const char* name, auto... arguments) -> Status {
    ASSIGN_OR_RETURN(const int result, CallByName(driver, name, arguments...));
    // Something else took the GPU meanwhile, or this user may not open it.
    inconclusive = result == 2 || result == 46 || result == 100;
    if (result != 0) return Refused("{} returned {}: {}", name, result, DescribeCudaError(result));
    return OkStatus();
  };
  int device = 0;
  void* context = nullptr;
  void* module = nullptr;
  void* function = nullptr;
  void* const none = nullptr;
  uint64_t memory = 0;
  std::vector<uint32_t> numbers(size_t{kBlocks} * kThreads);
  const size_t bytes = numbers.size() * sizeof(uint32_t);
  std::array<void*, 1> parameters = {&memory};
  RETURN_IF_ERROR(call("cuInit", 0U));
  RETURN_IF_ERROR(call("cuDeviceGet", &device, 0));
  RETURN_IF_ERROR(call("cuDevicePrimaryCtxRetain", &context, device));
  RETURN_IF_ERROR(call("cuCtxSetCurrent", context));
  RETURN_IF_ERROR(call("cuModuleLoadData", &module, code.c_str()));
  RETURN_IF_ERROR(call("cuModuleGetFunction", &function, module, "square"));
  RETURN_IF_ERROR(call("cuMemAlloc_v2", &memory, bytes));
  RETURN_IF_ERROR(call("cuLaunchKernel", function, kBlocks, 1U, 1U, kThreads, 1U, 1U, 0U, none,
                       parameters.data(), none));
  RETURN_IF_ERROR(call("cuCtxSynchronize"));
  RETURN_IF_ERROR(call("cuMemcpyDtoH_v2", numbers.data(), memory, bytes));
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
  bool inconclusive = false;
  const auto evidence = RunTestKernel(request, inconclusive);
  if (evidence.ok()) return ProbeResult(v1::Check::PASS, *evidence);
  return ResultFromError(inconclusive ? v1::Check::UNKNOWN : v1::Check::FAIL, evidence.status());
}

}  // namespace gpuform::agent
