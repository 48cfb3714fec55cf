#include "agent/inspect/gpus.h"

#include <array>

#include "agent/host/sandbox.h"
#include "agent/inspect/loader_config.h"
#include "common/cuda_releases.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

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

std::string ModelOf(const std::string& information) {
  for (const std::string& line : Split(ReadFile(information).value_or(""), "\n")) {
    if (line.starts_with("Model:")) return Printable(Trim(line.substr(6)));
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

// `banner` is the first line of /proc/driver/nvidia/version.
probe::Gpus ReadGpusFromKernel(const Layout& layout, const std::string& banner) {
  probe::Gpus found;
  for (const std::string& word :
       Split(banner + " " + ReadTrimmed(layout.root + "/sys/module/nvidia/version"), " ")) {
    if (found.driver().empty() && Version::Of(word).size() > 1) found.set_driver(word);
  }
  const std::string proc_folder = layout.root + "/proc/driver/nvidia/gpus/";
  const std::string bus = layout.root + "/sys/bus/pci/devices/";
  Strings addresses = ListFolder(proc_folder).value_or(Strings());
  // With no driver, the bus still shows what is plugged in.
  if (addresses.empty()) addresses = GpusOnBus(bus);
  for (const std::string& address : addresses) {
    const std::string device = ReadTrimmed(bus + address + "/device");
    const std::string model = ModelOf(proc_folder + address + "/information");
    probe::Gpus::Gpu& gpu = *found.add_gpus();
    gpu.set_name(model.empty() ? "NVIDIA device " + Printable(device) : model);
    gpu.set_capability(CapabilityOfDevice(device));
    gpu.set_bus_id(Printable(address));
    for (const auto& [word, capability] : kModels) {
      if (gpu.capability() == 0 && StrContains(model, word)) gpu.set_capability(capability);
    }
    const Strings words = Split(ReadTrimmed(proc_folder + address + "/information"), " \t\n");
    if (StrContains(Join(words, " "), "GPU Excluded: Yes")) {
      gpu.set_trouble("the driver has excluded it");
      *found.add_lost() = gpu;
      found.mutable_gpus()->RemoveLast();
    }
  }
  return found;
}

}  // namespace

uint32_t CapabilityOfDevice(const std::string& device_id) {
  const uint64_t device = std::strtoul(device_id.c_str(), nullptr, 16);
  for (const Chip& chip : kChips) {
    if (device >= chip.first_device && device <= chip.last_device) return chip.capability;
  }
  return 0;
}

probe::Gpus FindGpus(const Layout& layout, uint32_t deadline_seconds) {
  const std::string version = ReadTrimmed(layout.root + "/proc/driver/nvidia/version");
  const std::string banner = version.substr(0, version.find('\n'));
  probe::Result nvml = ProbeResult(v1::Check::FAIL, "it is not installed");
  const bool cached =
      ReadLoaderCache(layout.LoaderCache()).value_or(LoaderCache()).contains("libnvidia-ml.so.1");
  if (layout.root.empty() && (cached || !banner.empty())) {
    probe::Request request;
    request.set_nvml(true);
    request.mutable_sandbox()->set_deadline_seconds(deadline_seconds);
    nvml = RunInSandbox(request);
  }
  probe::Gpus found = nvml.gpus();
  if (nvml.result() != v1::Check::PASS) {
    found = ReadGpusFromKernel(layout, banner);
    found.set_source(Format("/proc and sysfs, since NVML failed: {}", nvml.evidence()));
    found.set_nvml_error(nvml.evidence());
    found.set_nvml_reason(nvml.reason());
  }
  found.set_proprietary_modules(!banner.empty() && !StrContains(banner, "Open Kernel Module"));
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
