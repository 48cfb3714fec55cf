#include <dlfcn.h>

#include <array>

#include "agent/host/sandbox.h"
#include "agent/inspect/probes.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform {
namespace {

std::string Reason(int code) {
  switch (code) {
    case 4:
      return "no permission";
    case 9:
      return "the driver is not loaded";
    case 15:
      return "a GPU is lost";
    case 18:
      return "the driver's library and kernel module differ in version";
    default:
      return Format("error {}", code);
  }
}

StatusOr<probe::Gpus> Ask() {
  // The unversioned name may be a stub.
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (nvml == nullptr) return Refused("{}", dlerror());
  const auto call = [&](const char* name, auto... arguments) -> Status {
    ASSIGN_OR_RETURN(const int code, CallByName(nvml, name, arguments...));
    if (code != 0) return Refused("{}", Reason(code));
    return OkStatus();
  };
  probe::Gpus found;
  std::array<char, 128> text{};
  const unsigned room = text.size() - 1;
  unsigned count = 0;
  RETURN_IF_ERROR(call("nvmlInit_v2"));
  RETURN_IF_ERROR(call("nvmlSystemGetDriverVersion", text.data(), room));
  found.set_driver(Printable(text.data()));
  RETURN_IF_ERROR(call("nvmlDeviceGetCount_v2", &count));
  found.set_source("NVML");
  for (unsigned index = 0; index < count; ++index) {
    void* device = nullptr;
    int major = 0;
    int minor = 0;
    Status read = call("nvmlDeviceGetHandleByIndex_v2", index, &device);
    if (read.ok()) read = call("nvmlDeviceGetName", device, text.data(), room);
    if (read.ok()) read = call("nvmlDeviceGetCudaComputeCapability", device, &major, &minor);
    // One that cannot be opened is not counted.
    if (!read.ok()) {
      found.set_source(Format("{}; GPU {}: {}", found.source(), index, MessageOf(read)));
      continue;
    }
    probe::Gpus::Gpu& gpu = *found.add_gpus();
    gpu.set_name(Printable(text.data()));
    gpu.set_capability(major * 10 + minor);
  }
  return found;
}

}  // namespace

probe::Result ProbeNvml() {
  const auto gpus = Ask();
  if (!gpus.ok()) return ProbeResult(v1::Check::FAIL, MessageOf(gpus.status()));
  probe::Result result = ProbeResult(v1::Check::PASS, "");
  *result.mutable_gpus() = *gpus;
  return result;
}

}  // namespace gpuform
