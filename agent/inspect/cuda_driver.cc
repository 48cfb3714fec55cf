#include "agent/inspect/cuda_driver.h"

#include "agent/host/sandbox.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr char kUvmDevice[] = "/dev/nvidia-uvm";
// CUDA_ERROR_UNKNOWN.
constexpr int kUnknownCudaError = 999;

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

}  // namespace

StatusOr<CudaDriver> CudaDriver::Start(const Strings& uuids) {
  setenv("CUDA_VISIBLE_DEVICES", Join(uuids, ",").c_str(), 1);
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  // A client of another user would make the host's MPS daemon replace its server.
  setenv("CUDA_MPS_PIPE_DIRECTORY", Environment("HOME").c_str(), 1);
  void* handle = dlopen("libcuda.so.1", RTLD_NOW);
  if (handle == nullptr) return Refused("{}", dlerror());
  const StatusOr<int> code = CallByName(handle, "cuInit", 0U);
  // libcuda has the setuid program nvidia-modprobe make that file, which the sandbox forbids.
  if (code.value_or(0) == kUnknownCudaError && !Exists(kUvmDevice)) {
    return WithReason(
        Unavailable("{} does not exist, as on a host that has run no CUDA since its boot",
                    kUvmDevice),
        v1::Check::NO_DEVICE_FILE);
  }
  RETURN_IF_ERROR(StatusOf("cuInit", code));
  return CudaDriver(handle);
}

StatusOr<void*> CudaDriver::Enter(int ordinal) const {
  int device = 0;
  void* context = nullptr;
  RETURN_IF_ERROR(Call("cuDeviceGet", &device, ordinal));
  RETURN_IF_ERROR(Call("cuDevicePrimaryCtxRetain", &context, device));
  RETURN_IF_ERROR(Call("cuCtxSetCurrent", context));
  return context;
}

Status CudaDriver::StatusOf(const char* name, const StatusOr<int>& code) {
  if (!code.ok()) return Unavailable("libcuda.so.1: {}", MessageOf(code.status()));
  if (*code == 0) return OkStatus();
  const std::string message = Format("{} returned {}: {}", name, *code, DescribeCudaError(*code));
  // Something else took the GPU meanwhile, or this user may not open it.
  if (*code == 2 || *code == 46 || *code == 100) return Unavailable("{}", message);
  return Refused("{}", message);
}

probe::Result ResultOfGpuTest(const StatusOr<std::string>& evidence) {
  if (evidence.ok()) return ProbeResult(v1::Check::PASS, *evidence);
  const bool is_inconclusive = absl::IsUnavailable(evidence.status());
  return ResultFromError(is_inconclusive ? v1::Check::UNKNOWN : v1::Check::FAIL, evidence.status());
}

}  // namespace gpuform::agent
