#include "agent/inspect/gpus.h"

#include <unistd.h>

#include <array>

#include "agent/host/deadline.h"
#include "agent/host/sandbox.h"
#include "agent/inspect/gpu_jobs.h"
#include "agent/inspect/host_settings.h"
#include "agent/inspect/kernel_log.h"
#include "agent/inspect/loader_config.h"
#include "common/cuda_releases.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

constexpr char kControlDevice[] = "/dev/nvidiactl";
constexpr std::chrono::seconds kInformationDeadline{10};
constexpr uint32_t kFabricWaitSeconds = 30;

struct Chip {
  uint32_t first_device;
  uint32_t last_device;
  uint32_t capability;
};

// PCI device ids come in a block for each chip. Only needed when NVML does not answer.
constexpr auto kChips = std::to_array<Chip>({
    {0x1d80, 0x1dff, 70},   // V100
    {0x1e00, 0x1fff, 75},   // T4, RTX 20
    {0x2080, 0x20ff, 80},   // A100, A30
    {0x2200, 0x227f, 86},   // A10, A40, RTX 3090
    {0x2300, 0x237f, 90},   // H100, H200, GH200
    {0x2400, 0x25ff, 86},   // The smaller Ampere chips
    {0x2680, 0x28ff, 89},   // L4, L40, RTX 40
    {0x2900, 0x297f, 100},  // B200, GB200
    {0x2b80, 0x2dff, 120},  // RTX PRO 6000, RTX 50
    {0x2f00, 0x2f7f, 120},  // RTX 5070
    {0x3180, 0x31ff, 103},  // B300, GB300
});

// Capabilities by a part of the model's name, for where sysfs has no device id either.
constexpr auto kModels = std::to_array<std::pair<const char*, uint32_t>>({{"B200", 100},
                                                                          {"B300", 103},
                                                                          {"Blackwell", 120},
                                                                          {"GeForce RTX 50", 120},
                                                                          {"H100", 90},
                                                                          {"H200", 90},
                                                                          {"A100", 80}});

// The value of a line such as "Model: ..." in one of the driver's files in /proc, or "".
std::string InformationField(const std::string& information, std::string_view name) {
  for (const std::string& line : Split(information, "\n")) {
    if (line.starts_with(name)) return Printable(Trim(line.substr(name.size())));
  }
  return "";
}

// The PCI addresses of NVIDIA's display and 3D controllers. `bus` is sysfs's folder of devices.
Strings GpusOnBus(const std::string& bus) {
  Strings addresses;
  for (const std::string& address : ListFolder(bus).value_or(Strings())) {
    if (ReadTrimmed(bus + address + "/vendor") == "0x10de" &&
        ReadTrimmed(bus + address + "/class").starts_with("0x03")) {
      addresses.push_back(address);
    }
  }
  return addresses;
}

// The first line of /proc/driver/nvidia/version.
std::string DriverBanner(const Layout& layout) {
  const std::string version = ReadTrimmed(layout.root + "/proc/driver/nvidia/version");
  return version.substr(0, version.find('\n'));
}

// Each GPU's `information` file, by its address. Reading one takes the driver's locks, so a driver
// that hangs gives none.
std::map<std::string, std::string> ReadInformationFiles(const std::string& proc_folder,
                                                        const Strings& addresses) {
  using Files = std::map<std::string, std::string>;
  if (addresses.empty()) return {};
  const auto read = [proc_folder, addresses] {
    Files files;
    for (const std::string& address : addresses)
      files[address] = ReadTrimmed(proc_folder + address + "/information");
    return files;
  };
  return WithinDeadline(kInformationDeadline, read).value_or(Files());
}

probe::Gpus ReadGpusFromKernel(const Layout& layout) {
  probe::Gpus found;
  found.set_driver(LoadedDriver(layout));
  const std::string proc_folder = layout.root + "/proc/driver/nvidia/gpus/";
  const std::string bus = layout.root + "/sys/bus/pci/devices/";
  Strings addresses = ListFolder(proc_folder).value_or(Strings());
  std::map<std::string, std::string> files = ReadInformationFiles(proc_folder, addresses);
  const bool uses_msi = InformationField(ReadTrimmed(layout.root + "/proc/driver/nvidia/params"),
                                         "EnableMSI:") != "0";
  // With no driver, the bus still shows what is plugged in.
  if (addresses.empty()) addresses = GpusOnBus(bus);
  for (const std::string& address : addresses) {
    const std::string device = ReadTrimmed(bus + address + "/device");
    const std::string& information = files[address];
    const std::string model = InformationField(information, "Model:");
    probe::Gpus::Gpu gpu;
    gpu.set_name(model.empty() ? "NVIDIA device " + Printable(device) : model);
    gpu.set_capability(CapabilityOfDevice(device));
    gpu.set_bus_id(Printable(address));
    gpu.set_why_not_idle("it is not known to be idle");
    for (const auto& [word, capability] : kModels) {
      if (gpu.capability() == 0 && StrContains(model, word)) gpu.set_capability(capability);
    }
    // The driver takes a GPU's interrupts as it starts it, and gives them back as it stops it.
    // Where sysfs does not show those, the GPU may be started.
    gpu.set_is_started(!uses_msi ||
                       !ListFolder(bus + address + "/msi_irqs").value_or(Strings()).empty());
    const bool is_excluded = InformationField(information, "GPU Excluded:") == "Yes";
    if (is_excluded) gpu.set_trouble("the driver has excluded it");
    *(is_excluded ? found.add_lost() : found.add_gpus()) = gpu;
  }
  return found;
}

// Why there is no NVML to ask, or "". `kernel` has the GPUs as the kernel shows them.
std::string WhyNvmlDoesNotApply(const Layout& layout, const probe::Gpus& kernel) {
  if (!layout.root.empty()) return "this is another root folder";
  const bool is_installed =
      ReadLoaderCache(layout.LoaderCache()).value_or(LoaderCache()).contains("libnvidia-ml.so.1");
  if (kernel.driver().empty() && !is_installed) return "no driver is loaded";
  const bool has_no_gpu = kernel.in_container() && !is_installed && !Exists(kControlDevice);
  return has_no_gpu ? "this container was given no GPU" : "";
}

bool HasFailedToStart(const probe::Gpus::Gpu& gpu, const probe::Gpus& kernel) {
  return !gpu.is_started() && Contains(kernel.log().failed_starts(), gpu.bus_id());
}

bool HasStoppedGpu(const probe::Gpus& kernel) {
  return Any(kernel.gpus(), [](auto& gpu) { return !gpu.is_started(); });
}

// Whether NVML would start GPUs only to tell which they are, which the kernel has told already.
bool WouldStartGpusNeedlessly(const probe::Gpus& kernel) {
  // A container's /proc shows all of its host's GPUs, and only NVML knows which it was given.
  if (kernel.in_container() || kernel.driver().empty()) return false;
  // A GPU that the driver cannot start looks stopped too.
  if (Any(kernel.gpus(), [&](auto& gpu) { return HasFailedToStart(gpu, kernel); })) return false;
  const bool all_are_known = !Any(kernel.gpus(), [](const probe::Gpus::Gpu& gpu) {
    return gpu.capability() == 0 || gpu.name() == "Unknown";
  });
  return all_are_known && HasStoppedGpu(kernel);
}

probe::Result AskNvml(const Layout& layout, const probe::Gpus& kernel, const GpuQuery& query) {
  probe::Request request;
  request.set_nvml(true);
  if (HasStoppedGpu(kernel))
    request.set_fabric_wait_seconds(std::min(kFabricWaitSeconds, query.deadline_seconds / 2));
  probe::Sandbox& sandbox = *request.mutable_sandbox();
  sandbox.set_deadline_seconds(query.deadline_seconds);
  probe::Result result = RunInSandbox(request);
  if (result.reason() != v1::Check::ACCESS_DENIED && !result.gpus().was_denied()) return result;
  // Some hosts let only root open the GPUs, or list the processes of a GPU in MIG mode.
  const LoaderCache cache = ReadLoaderCache(layout.LoaderCache()).value_or(LoaderCache());
  if (geteuid() != 0 || !cache.contains("libnvidia-ml.so.1")) return result;
  sandbox.add_paths(cache.at("libnvidia-ml.so.1"));
  sandbox.set_prefers_root(true);
  return RunInSandbox(request);
}

// NVML cannot give the bus id of a GPU that it cannot open, but /proc still lists that GPU.
void NameLostGpus(const probe::Gpus& kernel, probe::Gpus& found) {
  std::vector<const probe::Gpus::Gpu*> unclaimed;
  for (const probe::Gpus::Gpu& gpu : kernel.gpus()) {
    const auto is_same = [&](auto& one) { return one.bus_id() == gpu.bus_id(); };
    if (!Any(found.gpus(), is_same) && !Any(found.lost(), is_same)) unclaimed.push_back(&gpu);
  }
  std::vector<probe::Gpus::Gpu*> nameless;
  for (probe::Gpus::Gpu& gpu : *found.mutable_lost()) {
    if (gpu.bus_id().empty()) nameless.push_back(&gpu);
  }
  // Both lists are in the order of the bus.
  for (size_t i = 0; i < nameless.size() && nameless.size() == unclaimed.size(); ++i) {
    nameless[i]->set_bus_id(unclaimed[i]->bus_id());
    nameless[i]->set_name(unclaimed[i]->name());
  }
  for (probe::Gpus::Gpu& gpu : *found.mutable_lost()) {
    gpu.set_is_started(!Any(kernel.gpus(), [&](auto& one) {
      return one.bus_id() == gpu.bus_id() && !one.is_started();
    }));
  }
  // NVML may also leave such a GPU out altogether.
  for (const probe::Gpus::Gpu* gpu : unclaimed) {
    if (!nameless.empty() || !HasFailedToStart(*gpu, kernel)) continue;
    probe::Gpus::Gpu& lost = *found.add_lost() = *gpu;
    lost.set_trouble("the driver cannot start it (RmInitAdapter failed)");
  }
}

// `found` has the GPUs as the kernel shows them, and is replaced if NVML answers.
void AddNvmlAnswer(const probe::Result& nvml, probe::Gpus& found) {
  if (nvml.result() == v1::Check::PASS) {
    const probe::Gpus kernel = std::exchange(found, nvml.gpus());
    found.set_in_container(kernel.in_container());
    if (kernel.has_log()) *found.mutable_log() = kernel.log();
    NameLostGpus(kernel, found);
    const auto command_of = [](uint32_t pid) { return ReadTrimmed(Format("/proc/{}/comm", pid)); };
    for (probe::Gpus::Gpu& gpu : *found.mutable_gpus()) FindJobs(command_of, gpu);
    return;
  }
  found.set_nvml_error(nvml.evidence());
  found.set_nvml_reason(nvml.reason());
  const bool is_explained = nvml.reason() != v1::Check::REASON_UNSPECIFIED;
  // A driver that runs in a container has its device files there, and its GPUs may be in use.
  const bool is_unused = !Any(found.gpus(), [](auto& gpu) { return gpu.is_started(); });
  if (!is_explained && is_unused && !found.driver().empty() && !Exists(kControlDevice)) {
    found.set_nvml_error(Format("{} does not exist yet", kControlDevice));
    found.set_nvml_reason(v1::Check::NO_DEVICE_FILE);
  }
  found.set_source(Format("/proc and sysfs, since NVML failed: {}", found.nvml_error()));
}

}  // namespace

uint32_t CapabilityOfDevice(const std::string& device_id) {
  const uint64_t device = std::strtoul(device_id.c_str(), nullptr, 16);
  for (const Chip& chip : kChips) {
    if (device >= chip.first_device && device <= chip.last_device) return chip.capability;
  }
  return 0;
}

std::string LoadedDriver(const Layout& layout) {
  const std::string module = ReadTrimmed(layout.root + "/sys/module/nvidia/version");
  for (const std::string& word : Split(DriverBanner(layout) + " " + module, " ")) {
    if (Version::Of(word).size() > 1) return word;
  }
  return "";
}

probe::Gpus FindGpus(const Layout& layout, const GpuQuery& query) {
  probe::Gpus found = ReadGpusFromKernel(layout);
  found.set_in_container(layout.root.empty() && !ContainerKind().empty());
  if (layout.root.empty() && !found.driver().empty()) *found.mutable_log() = ReadKernelLog();
  std::string why = WhyNvmlDoesNotApply(layout, found);
  if (why.empty() && !query.may_start && WouldStartGpusNeedlessly(found)) {
    found.set_would_start_gpus(true);
    why = "NVML would start GPUs that are stopped, as they are without persistence mode";
  }
  if (why.empty()) {
    AddNvmlAnswer(AskNvml(layout, found, query), found);
  } else {
    found.set_nvml_not_asked(true);
    found.set_source("/proc and sysfs, since " + why);
  }
  const std::string banner = DriverBanner(layout);
  found.set_proprietary_modules(!banner.empty() && !StrContains(banner, "Open Kernel Module"));
  return found;
}

probe::Gpus FindGpusAndSettings(const Layout& layout, const GpuQuery& query) {
  probe::Gpus found = FindGpus(layout, query);
  if (layout.root.empty()) *found.mutable_settings() = ReadHostSettings(found);
  return found;
}

std::string DescribeGpus(const probe::Gpus& found) {
  std::map<std::string, int> kinds;
  for (const probe::Gpus::Gpu& gpu : found.gpus()) {
    ++kinds[Format(
        "{} ({})", gpu.name(),
        gpu.capability() == 0 ? "unknown capability" : CapabilityText(gpu.capability()))];
  }
  Strings counts;
  for (const auto& [kind, count] : kinds) counts.push_back(Format("{} x {}", count, kind));
  return Format("{}, by {}", counts.empty() ? "no GPU" : Join(counts), found.source());
}

}  // namespace gpuform::agent
