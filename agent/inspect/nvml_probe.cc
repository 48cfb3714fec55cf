// Lists the GPUs through NVML, with what uses them.
#include <dlfcn.h>

#include "agent/host/sandbox.h"
#include "agent/inspect/nvml_library.h"
#include "common/findings.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

// Adds the processes of one of NVML's lists that `gpu` does not have yet. Returns the nvmlReturn_t.
int AddListedProcesses(const NvmlLibrary& library, const char* list, nvml::Device device,
                       bool only_draws, probe::Gpus::Gpu& gpu) {
  std::vector<nvml::ProcessInfo> records(1024);
  unsigned count = records.size();
  const int code = library.Call(list, device, &count, records.data());
  records.resize(code == nvml::kSuccess ? std::min<size_t>(count, records.size()) : 0);
  for (const nvml::ProcessInfo& record : records) {
    if (Any(gpu.processes(), [&](auto& known) { return known.pid() == record.pid; })) continue;
    probe::Gpus::Process& process = *gpu.add_processes();
    process.set_pid(record.pid);
    process.set_only_draws(only_draws);
    if (record.memory != nvml::kNotAvailable) process.set_bytes(record.memory);
  }
  return code;
}

// `device` is the GPU or one of its MIG instances. Returns whether the list is whole.
bool ListProcesses(NvmlLibrary& library, nvml::Device device, probe::Gpus::Gpu& gpu) {
  // Some releases of driver 535 gave the third version of these calls a longer record, or lack it.
  const int version = library.DriverBranch() <= 535 ? 2 : 3;
  const auto add = [&](const char* kind, bool only_draws) {
    const std::string list = Format("nvmlDeviceGet{}RunningProcesses_v{}", kind, version);
    const int code = AddListedProcesses(library, list.c_str(), device, only_draws, gpu);
    library.Note(gpu, list.c_str(), code);
    return code;
  };
  const auto is_whole = [](int code) {
    return code == nvml::kSuccess || code == nvml::kNotSupported;
  };
  const int computing = add("Compute", false);
  // The clients of an MPS server are in a list of their own.
  const int through_mps = add("MPSCompute", false);
  const int drawing = add("Graphics", true);
  return computing == nvml::kSuccess && is_whole(through_mps) && is_whole(drawing);
}

// Under MIG the GPU's own lists take a privilege that those of its instances do not.
bool ListProcessesUnderMig(NvmlLibrary& library, nvml::Device device, probe::Gpus::Gpu& gpu) {
  constexpr char kFunction[] = "nvmlDeviceGetMigDeviceHandleByIndex";
  unsigned slots = 0;
  if (!library.Ask(gpu, "nvmlDeviceGetMaxMigDeviceCount", device, &slots)) return false;
  bool is_whole = true;
  bool has_instance = false;
  for (unsigned slot = 0; slot < slots; ++slot) {
    nvml::Device instance = nullptr;
    const int code = library.Call(kFunction, device, slot, &instance);
    if (code == nvml::kNotFound) continue;
    has_instance = true;
    is_whole &= library.Note(gpu, kFunction, code) && ListProcesses(library, instance, gpu);
  }
  // An instance that this user may not open is not listed either, so only the GPU can tell.
  return has_instance ? is_whole : ListProcesses(library, device, gpu);
}

void ReadUsage(NvmlLibrary& library, nvml::Device device, probe::Gpus::Gpu& gpu) {
  if (gpu.health().mig_mode()) {
    gpu.set_lists_processes(ListProcessesUnderMig(library, device, gpu));
    return;
  }
  gpu.set_lists_processes(ListProcesses(library, device, gpu));
  if (nvml::Memory memory; library.Ask(gpu, "nvmlDeviceGetMemoryInfo_v2", device, &memory))
    gpu.set_used_bytes(memory.used);
}

StatusOr<nvml::Device> OpenGpu(const NvmlLibrary& library, unsigned index, probe::Gpus::Gpu& gpu) {
  nvml::Device device = nullptr;
  std::array<char, 128> text{};
  const unsigned room = text.size() - 1;
  int major = 0;
  int minor = 0;
  RETURN_IF_ERROR(library.Require("nvmlDeviceGetHandleByIndex_v2", index, &device));
  if (nvml::PciInfo pci{}; library.Require("nvmlDeviceGetPciInfo_v3", device, &pci).ok())
    gpu.set_bus_id(Format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
  RETURN_IF_ERROR(library.Require("nvmlDeviceGetName", device, text.data(), room));
  gpu.set_name(Printable(text.data()));
  RETURN_IF_ERROR(library.Require("nvmlDeviceGetCudaComputeCapability", device, &major, &minor));
  gpu.set_capability(major * 10 + minor);
  if (library.Require("nvmlDeviceGetUUID", device, text.data(), room).ok())
    gpu.set_uuid(Printable(text.data()));
  if (unsigned brand = 0; library.Require("nvmlDeviceGetBrand", device, &brand).ok())
    gpu.set_brand(brand);
  return device;
}

Status QueryNvml(std::chrono::seconds fabric_wait, probe::Gpus& found) {
  // The unversioned name may be a stub.
  void* handle = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (handle == nullptr) return Refused("{}", dlerror());
  NvmlLibrary library(handle, found);
  std::array<char, 128> text{};
  unsigned count = 0;
  RETURN_IF_ERROR(library.Require("nvmlInit_v2"));
  RETURN_IF_ERROR(
      library.Require("nvmlSystemGetDriverVersion", text.data(), unsigned{text.size() - 1}));
  found.set_driver(Printable(text.data()));
  RETURN_IF_ERROR(library.Require("nvmlDeviceGetCount_v2", &count));
  found.set_source("NVML");
  std::vector<nvml::Device> devices;
  std::vector<probe::Gpus::Gpu> opened;
  for (unsigned index = 0; index < count; ++index) {
    probe::Gpus::Gpu gpu;
    const StatusOr<nvml::Device> device = OpenGpu(library, index, gpu);
    if (device.ok()) {
      devices.push_back(*device);
      opened.push_back(gpu);
      continue;
    }
    found.set_source(Format("{}; GPU {}: {}", found.source(), index, MessageOf(device.status())));
    gpu.set_name(Format("GPU {}", index));
    gpu.set_trouble(MessageOf(device.status()));
    gpu.set_trouble_reason(ReasonOf(device.status()));
    if (gpu.trouble_reason() == v1::Check::ACCESS_DENIED) found.set_was_denied(true);
    *found.add_lost() = gpu;
  }
  const auto fabric_deadline = std::chrono::steady_clock::now() + fabric_wait;
  for (size_t i = 0; i < opened.size(); ++i) {
    ReadGpuHealth(library, devices[i], devices, fabric_deadline, opened[i]);
    ReadUsage(library, devices[i], opened[i]);
    *(opened[i].trouble().empty() ? found.add_gpus() : found.add_lost()) = opened[i];
  }
  return OkStatus();
}

}  // namespace

probe::Result ProbeNvml(uint32_t fabric_wait_seconds) {
  probe::Result result = ProbeResult(v1::Check::PASS, "");
  const Status asked = QueryNvml(std::chrono::seconds(fabric_wait_seconds), *result.mutable_gpus());
  return asked.ok() ? result : ResultFromError(v1::Check::FAIL, asked);
}

}  // namespace gpuform::agent
