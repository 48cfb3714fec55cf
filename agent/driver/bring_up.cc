#include "agent/driver/bring_up.h"

#include <unistd.h>

#include <thread>

#include "agent/driver/daemons.h"
#include "agent/driver/modules.h"
#include "agent/driver/programs.h"
#include "agent/host/sandbox.h"
#include "agent/inspect/cdi_specs.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/host_settings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::minutes kFabricDeadline{5};
// The first start of eight GPUs loads the firmware of each.
constexpr uint32_t kFirstStartSeconds = 300;

Error GpuStartError(const std::string& what) {
  return Failed("{}", what)
      .Id(FindingId::kDriverStart)
      .Fix("Look for NVRM in `journalctl -k` on the node, which has the driver's reason.");
}

bool IsJoiningFabric(const probe::Gpus::Gpu& gpu) {
  return gpu.health().fabric() == v1::GpuHealth::IN_PROGRESS;
}

probe::Gpus FindGpusOnceJoined(const Layout& layout) {
  const auto deadline = std::chrono::steady_clock::now() + kFabricDeadline;
  while (true) {
    probe::Gpus found =
        FindGpus(layout, {.may_start = true, .deadline_seconds = kFirstStartSeconds});
    if (!Any(found.gpus(), IsJoiningFabric) || std::chrono::steady_clock::now() > deadline)
      return found;
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
}

Status ProveGpu(const probe::Gpus& found, const std::string& bus_id) {
  const auto gpu = std::ranges::find(found.gpus(), bus_id, &probe::Gpus::Gpu::bus_id);
  if (gpu == found.gpus().end()) {
    const auto lost = std::ranges::find(found.lost(), bus_id, &probe::Gpus::Gpu::bus_id);
    return GpuStartError(Format("driver {} does not offer the GPU at {}{}", found.driver(), bus_id,
                                lost == found.lost().end() ? "" : ": " + lost->trouble()));
  }
  const v1::GpuHealth::Fabric fabric = gpu->health().fabric();
  if (fabric != v1::GpuHealth::FABRIC_UNSPECIFIED && fabric != v1::GpuHealth::READY &&
      !gpu->health().mig_mode()) {
    return GpuStartError(Format("with driver {}, the GPU at {} does not join the NVSwitch fabric",
                                found.driver(), bus_id));
  }
  if (!gpu->idle()) return OkStatus();
  probe::Request request;
  request.mutable_kernel()->set_uuid(gpu->uuid());
  request.mutable_kernel()->set_capability(gpu->capability());
  const probe::Result ran = RunInSandbox(request);
  if (ran.result() != v1::Check::FAIL && ran.reason() != v1::Check::NO_ANSWER) return OkStatus();
  return GpuStartError(Format("with driver {}, the GPU at {} cannot run a kernel: {}",
                              found.driver(), bus_id, ran.evidence()));
}

}  // namespace

Status BringUpDriver(const Layout& layout, const stored::DriverSet& set) {
  if (set.modules().empty()) return OkStatus();
  for (const char* module : kCudaModules) {
    if (Contains(set.modules(), module)) RETURN_IF_ERROR(LoadModules(layout, {module}));
  }
  if (const std::string loaded = LoadedDriver(layout); loaded != set.version()) {
    return Failed("the module that loads is {}, and not {}", loaded, set.version())
        .Id(FindingId::kDriverStart)
        .Fix("`modprobe --show-depends nvidia` on the node shows which file that is.");
  }
  // The numbers of the devices can change with each load, and only root may make their files.
  RunSystemProgram(layout, {"nvidia-modprobe", "-u", "-c", "0"}).IgnoreError();
  // If this fails, so does Fabric Manager, and says why.
  if (HasNvswitchesBehindBridges(layout)) LoadModules(layout, {kNvlsmModule}).IgnoreError();
  RETURN_IF_ERROR(StartDriverDaemons(set, HasNvswitches(layout)));
  RunSystemProgram(layout, {"nvidia-smi", "-L"}).IgnoreError();
  return OkStatus();
}

Status SetPersistenceMode(const Layout& layout, bool is_on) {
  const Status set = RunSystemProgram(layout, {"nvidia-smi", "-pm", is_on ? "1" : "0"}).status();
  if (set.ok()) return set;
  return Error(set).In("cannot set persistence mode").Id(FindingId::kDriverStart);
}

Status ProveGpus(const Layout& layout, const Strings& bus_ids) {
  if (bus_ids.empty()) return OkStatus();
  const probe::Gpus found = FindGpusOnceJoined(layout);
  if (!found.nvml_error().empty()) {
    return GpuStartError(
        Format("driver {} is loaded, and NVML fails: {}", found.driver(), found.nvml_error()));
  }
  for (const std::string& bus_id : bus_ids) RETURN_IF_ERROR(ProveGpu(found, bus_id));
  return OkStatus();
}

std::vector<stored::DriverSwitch::CdiSpec> ReadDriverCdiSpecs(const Layout& layout) {
  Strings folders = DefaultCdiFolders();
  for (std::string& folder : folders) folder.insert(0, layout.root);
  std::vector<stored::DriverSwitch::CdiSpec> specs;
  for (const facts::CdiSpec& found : ReadCdiSpecs(folders)) {
    // The device plugin of Kubernetes writes specs of other kinds, and does so as it starts.
    const bool is_of_gpus =
        Any(found.devices(), [](auto& device) { return device.starts_with("nvidia.com/gpu="); });
    const auto content = ReadFile(found.path());
    if (!is_of_gpus || found.driver().empty() || !content.ok()) continue;
    specs.emplace_back().set_path(found.path());
    specs.back().set_content(*content);
  }
  return specs;
}

Status GenerateCdiSpecs(const Layout& layout, const stored::DriverSwitch& change) {
  if (!HasSystemProgram(layout, kCdiGenerator)) return OkStatus();
  for (const stored::DriverSwitch::CdiSpec& spec : change.cdi_specs()) {
    RETURN_IF_ERROR(MakeFolders(Parent(spec.path())));
    const Status written =
        RunSystemProgram(layout, {kCdiGenerator, "cdi", "generate", "--output=" + spec.path()})
            .status();
    if (!written.ok())
      return Error(written).In("cannot write " + spec.path()).Id(FindingId::kContainerCdi);
    ASSIGN_OR_RETURN(const Fd file, OpenRegularFile(spec.path()));
    if (fsync(file.get()) != 0) return SystemError("cannot sync {}", spec.path());
    RETURN_IF_ERROR(SyncFolder(Parent(spec.path())));
  }
  return OkStatus();
}

Status RestoreCdiSpecs(const stored::DriverSwitch& change) {
  for (const stored::DriverSwitch::CdiSpec& spec : change.cdi_specs()) {
    if (ReadFile(spec.path()).value_or("") == spec.content()) continue;
    RETURN_IF_ERROR(MakeFolders(Parent(spec.path())));
    RETURN_IF_ERROR(WriteFileAtomically(spec.path(), spec.content()));
  }
  return OkStatus();
}

}  // namespace gpuform::agent
