#include "agent/inspect/docker_daemon.h"

#include "agent/host/http.h"
#include "agent/inspect/container_command.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::seconds kDockerDeadline{15};

// --gpus and a CDI --device both become device requests.
void ReadDeviceRequests(const Document& settings, facts::Container& container) {
  for (const Document& device : ValueAt(settings, "Devices"))
    AddDevice(TextAt(device, "PathOnHost"), container);
  for (const Document& request : ValueAt(settings, "DeviceRequests")) {
    const Strings ids = TextsAt(request, "DeviceIDs");
    const std::string driver = TextAt(request, "Driver");
    for (const std::string& id : driver == "cdi" ? ids : Strings()) AddDevice(id, container);
    const bool asks_for_gpu = Any(ValueAt(request, "Capabilities"),
                                  [](auto& set) { return Contains(TextsAt(set, ""), "gpu"); });
    if (driver == "nvidia" || (driver.empty() && asks_for_gpu))
      container.set_gpus(ids.empty() ? "all" : "device=" + Join(ids, ","));
  }
}

}  // namespace

facts::Container ContainerInAnswer(const Document& answer) {
  facts::Container container;
  container.set_engine(facts::Container::DOCKER);
  container.set_id(TextAt(answer, "Id"));
  container.set_name(Join(Split(TextAt(answer, "Name"), "/"), "/"));
  container.set_image(TextAt(answer, "Config.Image"));
  container.set_image_id(TextAt(answer, "Image"));
  const Document& pid = ValueAt(answer, "State.Pid");
  if (pid.is_number_unsigned() && pid != 0) container.set_pid(pid.get<uint32_t>());
  *container.mutable_variables() = ParseSettings(TextsAt(answer, "Config.Env"), "");
  container.set_entrypoint(Join(TextsAt(answer, "Config.Entrypoint"), " "));
  for (const std::string& word : TextsAt(answer, "Config.Cmd")) container.add_arguments(word);
  const Document& settings = ValueAt(answer, "HostConfig");
  container.set_runtime(TextAt(settings, "Runtime"));
  container.set_shares_network(TextAt(settings, "NetworkMode") == "host");
  container.set_removes_itself(ValueAt(settings, "AutoRemove") == true);
  ReadDeviceRequests(settings, container);
  for (const Document& mount : ValueAt(answer, "Mounts"))
    AddVolume(TextAt(mount, "Source") + ":", "/", container);
  // Only a container that runs has the ports that the daemon has picked.
  const char* ports = container.has_pid() ? "NetworkSettings.Ports" : "HostConfig.PortBindings";
  for (const auto& port : ValueAt(answer, ports).items()) {
    for (const Document& binding : port.value()) {
      AddPublishedPort(
          Format("{}:{}:{}", TextAt(binding, "HostIp"), TextAt(binding, "HostPort"), port.key()),
          container);
    }
  }
  return container;
}

DockerDaemon::DockerDaemon(std::string socket)
    : socket_(socket.empty() ? "/run/docker.sock" : std::move(socket)) {}

StatusOr<Document> DockerDaemon::Get(const std::string& path) const {
  const auto response = SendHttpRequest(
      {.url = "http://localhost" + path, .deadline = kDockerDeadline, .socket = socket_});
  if (!response.ok())
    return Unavailable("Docker's daemon cannot be asked: {}", MessageOf(response.status()));
  if (response->status == 404) return NotFound("Docker's daemon has no {}", path);
  if (response->status != 200)
    return Failed("Docker's daemon answers {} with {}", path, response->status);
  auto answer = ParseJsonDocument(response->body);
  if (!answer.ok()) return Error(answer.status()).In("Docker's answer to " + path);
  return answer;
}

StatusOr<DockerDaemon::Info> DockerDaemon::ReadInfo() const {
  ASSIGN_OR_RETURN(const Document answer, Get("/info"));
  const std::string version = TextAt(answer, "ServerVersion");
  Info info = {.version = Version::Of(version.substr(0, version.find_first_of("-+"))),
               .default_runtime = TextAt(answer, "DefaultRuntime"),
               .cdi_folders = TextsAt(answer, "CDISpecDirs")};
  for (const auto& runtime : ValueAt(answer, "Runtimes").items())
    info.runtimes.push_back(runtime.key());
  // One name for one folder, so that a spec has the same path in every finding.
  for (std::string& folder : info.cdi_folders) {
    if (folder.starts_with("/var/run/")) folder.erase(0, std::string_view("/var").size());
  }
  return info;
}

StatusOr<ContainerImage> DockerDaemon::FindImage(const std::string& reference) const {
  if (!IsWord(reference, "._-/:@")) return Invalid("'{}' is not the name of an image", reference);
  ASSIGN_OR_RETURN(const Document answer, Get(Format("/images/{}/json", reference)));
  return ContainerImage(TextAt(answer, "Id"), ValueAt(answer, "Config"));
}

StatusOr<facts::Container> DockerDaemon::FindContainer(const std::string& name) const {
  if (!IsWord(name, "._-")) return Invalid("'{}' is not the name of a container", name);
  ASSIGN_OR_RETURN(const Document answer, Get(Format("/containers/{}/json", name)));
  return ContainerInAnswer(answer);
}

StatusOr<std::vector<facts::Container>> DockerDaemon::ListRunning() const {
  ASSIGN_OR_RETURN(const Document list, Get("/containers/json"));
  std::vector<facts::Container> containers;
  for (const Document& entry : list) {
    if (ValueAt(entry, "Labels").contains("io.kubernetes.pod.name")) continue;
    const auto container = FindContainer(TextAt(entry, "Id"));
    // One may end while the list is read.
    if (absl::IsNotFound(container.status())) continue;
    RETURN_IF_ERROR(container.status());
    if (container->has_pid()) containers.push_back(*container);
  }
  return containers;
}

}  // namespace gpuform::agent
