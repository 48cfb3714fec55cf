// Lists the GPUs through NVML. It declares the few types that it needs, so the build needs no
// nvml.h.
#include <dlfcn.h>

#include <array>

#include "agent/host/sandbox.h"
#include "agent/inspect/probes.h"
#include "common/findings.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

// NVML_ERROR_GPU_IS_LOST and NVML_ERROR_LIB_RM_VERSION_MISMATCH.
constexpr int kGpuIsLost = 15;
constexpr int kVersionMismatch = 18;

// Explains an nvmlReturn_t.
std::string DescribeNvmlError(int code) {
  switch (code) {
    case 4:
      return "no permission";
    case 9:
      return "the driver is not loaded";
    case kGpuIsLost:
      return "a GPU is lost";
    case 16:
      return "it must be reset";
    case 17:
      return "the system blocks it";
    case kVersionMismatch:
      return "the driver's library and kernel module differ in version";
    default:
      return Format("error {}", code);
  }
}

// nvmlPciInfo_t.
struct NvmlPciInfo {
  std::array<char, 16> old_bus_id;
  uint32_t domain;
  uint32_t bus;
  uint32_t device;
  std::array<char, 40> rest;
};

// nvmlProcessInfo_t.
struct NvmlProcessInfo {
  uint32_t pid;
  uint64_t memory;
  std::array<uint32_t, 2> instances;
};

// A GPU with less memory in use counts as idle. The driver itself reserves several hundred MiB.
constexpr uint64_t kIdleBytes = uint64_t{1} << 30;

template <typename... Args>
Status CallNvml(void* nvml, const char* name, Args... arguments) {
  ASSIGN_OR_RETURN(const int code, CallByName(nvml, name, arguments...));
  if (code == 0) return OkStatus();
  const Status error = Refused("{}", DescribeNvmlError(code));
  if (code == kGpuIsLost) return WithReason(error, v1::Check::GPU_LOST);
  if (code == kVersionMismatch) return WithReason(error, v1::Check::DRIVER_VERSIONS_DIFFER);
  return error;
}

// Reads the ECC errors, and whether anything uses the GPU. Not every GPU or driver supports these
// calls, so failures are ignored.
void ReadUsage(void* nvml, void* device, probe::Gpus::Gpu& gpu) {
  uint64_t errors = 0;
  CallNvml(nvml, "nvmlDeviceGetTotalEccErrors", device, 1, 0, &errors).IgnoreError();
  gpu.mutable_health()->set_uncorrected_errors(errors);
  bool listed = true;
  for (const char* list :
       {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetGraphicsRunningProcesses_v3"}) {
    std::vector<NvmlProcessInfo> records(1024);
    unsigned count = records.size();
    const bool answered = CallNvml(nvml, list, device, &count, records.data()).ok();
    listed &= answered || StrContains(list, "Graphics");
    for (unsigned i = 0; answered && i < count && i < records.size(); ++i)
      gpu.add_jobs(records[i].pid);
  }
  // A container does not see other containers' processes, but it sees their memory.
  std::array<uint64_t, 3> memory{};
  std::array<unsigned, 2> partitioned{};
  CallNvml(nvml, "nvmlDeviceGetMemoryInfo", device, memory.data()).IgnoreError();
  CallNvml(nvml, "nvmlDeviceGetMigMode", device, &partitioned[0], &partitioned[1]).IgnoreError();
  gpu.set_idle(listed && gpu.jobs().empty() && memory[2] < kIdleBytes && partitioned[0] == 0);
}

Status ReadGpu(void* nvml, unsigned index, probe::Gpus::Gpu& gpu) {
  void* device = nullptr;
  std::array<char, 128> text{};
  const unsigned room = text.size() - 1;
  int major = 0;
  int minor = 0;
  RETURN_IF_ERROR(CallNvml(nvml, "nvmlDeviceGetHandleByIndex_v2", index, &device));
  if (NvmlPciInfo pci{}; CallNvml(nvml, "nvmlDeviceGetPciInfo_v3", device, &pci).ok()) {
    gpu.set_bus_id(Format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
  }
  RETURN_IF_ERROR(CallNvml(nvml, "nvmlDeviceGetName", device, text.data(), room));
  gpu.set_name(Printable(text.data()));
  RETURN_IF_ERROR(CallNvml(nvml, "nvmlDeviceGetCudaComputeCapability", device, &major, &minor));
  gpu.set_capability(major * 10 + minor);
  if (CallNvml(nvml, "nvmlDeviceGetUUID", device, text.data(), room).ok())
    gpu.set_uuid(Printable(text.data()));
  ReadUsage(nvml, device, gpu);
  return OkStatus();
}

StatusOr<probe::Gpus> QueryNvml() {
  // The unversioned name may be a stub.
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (nvml == nullptr) return Refused("{}", dlerror());
  probe::Gpus found;
  std::array<char, 128> text{};
  unsigned count = 0;
  RETURN_IF_ERROR(CallNvml(nvml, "nvmlInit_v2"));
  RETURN_IF_ERROR(
      CallNvml(nvml, "nvmlSystemGetDriverVersion", text.data(), unsigned{text.size() - 1}));
  found.set_driver(Printable(text.data()));
  RETURN_IF_ERROR(CallNvml(nvml, "nvmlDeviceGetCount_v2", &count));
  found.set_source("NVML");
  for (unsigned index = 0; index < count; ++index) {
    probe::Gpus::Gpu gpu;
    const Status read = ReadGpu(nvml, index, gpu);
    // A GPU that cannot be opened is listed as lost.
    if (!read.ok()) {
      found.set_source(Format("{}; GPU {}: {}", found.source(), index, MessageOf(read)));
      gpu.set_name(Format("GPU {}", index));
      gpu.set_trouble(MessageOf(read));
      gpu.set_trouble_reason(ReasonOf(read));
    }
    *(read.ok() ? found.add_gpus() : found.add_lost()) = gpu;
  }
  return found;
}

}  // namespace

probe::Result ProbeNvml() {
  const auto gpus = QueryNvml();
  if (!gpus.ok()) return ResultFromError(v1::Check::FAIL, gpus.status());
  probe::Result result = ProbeResult(v1::Check::PASS, "");
  *result.mutable_gpus() = *gpus;
  return result;
}

}  // namespace gpuform::agent
