#include "agent/inspect/container_gpus.h"

#include "agent/host/identity.h"
#include "agent/inspect/cdi_specs.h"
#include "agent/inspect/settings.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr char kInstallContainerToolkit[] = "Install nvidia-container-toolkit, and restart Docker.";

// Empty if it cannot be asked. A program that another user could replace is not run.
Version VersionOfPodman(const std::string& program) {
  if (!WritableByOthers(program).empty()) return {};
  const auto output = RunOrFail({.arguments = {program, "--version"},
                                 .environment = CleanEnvironment(),
                                 .deadline = std::chrono::seconds(10)});
  const Strings words = Split(output.value_or(""), " -\n");
  return words.size() > 2 && words[1] == "version" ? Version::Of(words[2]) : Version();
}

// Whether a containers.conf may send Podman to other folders for its CDI specs.
bool HasOwnCdiFolders() {
  for (const char* pattern :
       {"/etc/containers/containers.conf", "/usr/share/containers/containers.conf",
        "/etc/containers/containers.conf.d/*.conf"}) {
    for (const std::string& file : Glob(pattern)) {
      if (Any(Split(ReadFile(file).value_or(""), "\n"),
              [](auto& line) { return Trim(line).starts_with("cdi_spec_dirs"); }))
        return true;
    }
  }
  return false;
}

void ResolveCdiDevices(const CdiSpecs& specs, const Version& podman, facts::Container& container) {
  for (facts::Container::CdiDevice& device : *container.mutable_cdi_devices())
    device = ResolveCdiDevice(device.name(), specs, podman);
}

void SetToolkitFault(const std::string& fault, const std::string& fix,
                     facts::Container& container) {
  container.set_toolkit_fault(fault);
  container.set_toolkit_fix(fix);
}

// The CDI devices for a value of Docker's --gpus, such as all, 2 or "device=0,1". For a count, the
// first GPU stands for the others.
Strings CdiDevicesOfGpusOption(const std::string& gpus) {
  constexpr std::string_view kList = "device=";
  const size_t list = gpus.find(kList);
  if (list == std::string::npos)
    return {StrContains(gpus, "all") ? "nvidia.com/gpu=all" : "nvidia.com/gpu=0"};
  Strings names;
  for (const std::string& id : Split(gpus.substr(list + kList.size()), "\",")) {
    if (StrContains(id, "=")) break;
    names.push_back("nvidia.com/gpu=" + id);
  }
  return names;
}

// From 29.2, Docker takes --gpus from the CDI specs if they have those devices, and else from
// NVIDIA's hook. In the first case this adds the devices, and returns true.
bool TakeGpusOptionFromCdi(const DockerDaemon::Info& daemon, facts::Container& container) {
  if (daemon.version < Version::Of("29.2") || !FindProgram("nvidia-cdi-hook").ok()) return false;
  const CdiSpecs specs = ReadCdiSpecs(daemon.cdi_folders);
  const Strings names = CdiDevicesOfGpusOption(container.gpus());
  if (Any(names, [&](auto& name) { return !ResolveCdiDevice(name, specs, {}).has_spec(); }))
    return false;
  for (const std::string& name : names) container.add_cdi_devices()->set_name(name);
  return true;
}

}  // namespace

bool AsksForGpus(const facts::Container& container) {
  const std::string visible = ValueOf(container.variables(), "NVIDIA_VISIBLE_DEVICES");
  const bool by_runtime = StrContains(container.runtime(), "nvidia") && !visible.empty() &&
                          visible != "void" && visible != "none";
  return container.gets_gpus() || !container.gpus().empty() || by_runtime;
}

void ResolvePodmanGpus(const std::string& program, const Strings& cdi_folders,
                       facts::Container& container) {
  const bool has_devices = container.gets_gpus();
  container.set_gets_gpus(AsksForGpus(container));
  if (!container.gets_gpus()) return;
  const CdiSpecs specs = ReadCdiSpecs(cdi_folders.empty() ? DefaultCdiFolders() : cdi_folders);
  // Podman takes a while to start, so it is asked only if its version decides something.
  const bool needs_version = !container.gpus().empty() || Any(specs, [](auto& spec) {
    return Version::Of(spec.version()) >= Version::Of("0.7");
  });
  const Version podman = needs_version ? VersionOfPodman(program) : Version();
  if (!container.gpus().empty() && podman[0] >= 5) {
    for (const std::string& gpu : Split(container.gpus(), ","))
      container.add_cdi_devices()->set_name("nvidia.com/gpu=" + gpu);
  }
  // An OCI hook of NVIDIA's may give it GPUs all the same.
  const bool has_hook = !Glob("/usr/share/containers/oci/hooks.d/*nvidia*").empty() ||
                        !Glob("/etc/containers/oci/hooks.d/*nvidia*").empty();
  const bool is_older = podman.size() > 0 && podman[0] < 5;
  if (is_older && !container.gpus().empty() && !has_devices && !has_hook) {
    SetToolkitFault(Format("Podman {} ignores --gpus.", podman.Text(3)),
                    "Use --device nvidia.com/gpu=all.", container);
  }
  if (cdi_folders.empty() && HasOwnCdiFolders()) return;
  ResolveCdiDevices(specs, podman, container);
}

void ResolveDockerGpus(const DockerDaemon::Info& daemon, facts::Container& container) {
  if (container.runtime().empty()) container.set_runtime(daemon.default_runtime);
  container.set_gets_gpus(AsksForGpus(container));
  const auto is_installed = [](const char* name) {
    // Docker's snap brings the toolkit with it.
    return FindProgram(name).ok() || IsFolder("/snap/docker/current");
  };
  if (StrContains(container.runtime(), "nvidia") &&
      !Contains(daemon.runtimes, container.runtime())) {
    container.set_gets_gpus(true);
    SetToolkitFault(Format("Docker has no runtime {}.", container.runtime()),
                    "Run `nvidia-ctk runtime configure --runtime=docker`, and restart Docker.",
                    container);
  } else if (!container.gpus().empty() && !TakeGpusOptionFromCdi(daemon, container) &&
             !is_installed("nvidia-container-runtime-hook")) {
    SetToolkitFault(
        "--gpus needs nvidia-container-runtime-hook, which is not installed, or else Docker 29.2 "
        "with a CDI spec. Docker says \"could not select device driver\".",
        kInstallContainerToolkit, container);
  } else if (!container.cdi_devices().empty() && daemon.cdi_folders.empty()) {
    SetToolkitFault(
        "It names a CDI device, and Docker does not use CDI.",
        "Turn on the feature `cdi` in daemon.json, which needs Docker 25, or use --gpus.",
        container);
  } else {
    ResolveCdiDevices(ReadCdiSpecs(daemon.cdi_folders), {}, container);
  }
}

}  // namespace gpuform::agent
