#include "agent/inspect/container_survey.h"

#include <sys/stat.h>
#include <unistd.h>

#include "agent/inspect/container_gpus.h"
#include "agent/inspect/container_ports.h"
#include "agent/inspect/container_start.h"
#include "agent/inspect/podman_store.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using facts::Container;

// In seconds since 1970. 0 if there is no such file.
double ModificationTimeOf(const std::string& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return 0;
  return static_cast<double>(info.st_mtim.tv_sec) + static_cast<double>(info.st_mtim.tv_nsec) / 1e9;
}

double WallTimeOfStart(uint32_t pid) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  timespec uptime{};
  clock_gettime(CLOCK_BOOTTIME, &uptime);
  return now.count() - static_cast<double>(uptime.tv_sec) -
         static_cast<double>(uptime.tv_nsec) / 1e9 +
         static_cast<double>(StartTimeOf(pid)) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

// The first releases of Compose, and podman-compose, put underscores where it now has dashes.
bool HaveSameName(const Container& a, const Container& b) {
  const auto parts = [](const Container& one) { return Split(one.name(), "-_"); };
  return !a.name().empty() && parts(a) == parts(b);
}

// The id of the one among `running` that Docker's client `pid` has started, or "".
std::string ContainerOfClient(uint32_t pid, const std::vector<Container>& running) {
  const facts::Subject client = ReadProcess(pid, {});
  const auto asked =
      ParseContainerCommand(CommandLineOf(pid), client.environment(), client.working_directory());
  if (!asked.ok() || asked->containers.empty()) return "";
  const Container& wanted = asked->containers[0];
  std::map<uint64_t, std::string> by_start;
  for (const Container& container : running) {
    if (container.name() == wanted.name()) return container.id();
    const uint64_t start = StartTimeOf(container.pid());
    if (wanted.name().empty() && start >= StartTimeOf(pid) && WasMadeFor(container, wanted))
      by_start.emplace(start, container.id());
  }
  return by_start.empty() ? "" : by_start.begin()->second;
}

// Leaves only what a finding may rest on.
void DropSecrets(Container& container) {
  container.clear_entrypoint();
  container.clear_arguments();
  Settings kept;
  for (const facts::Setting& variable : container.variables()) {
    const std::string& name = variable.name();
    if (StrContains(name, "CUDA") || name == "LD_LIBRARY_PATH" || name == "NVIDIA_DISABLE_REQUIRE")
      *kept.Add() = variable;
  }
  *container.mutable_variables() = kept;
}

}  // namespace

bool WasMadeFor(const Container& container, const Container& wanted) {
  const auto has_variable = [&](const facts::Setting& one) {
    return ValueOf(container.variables(), one.name()) == one.value();
  };
  const auto has_port = [&](const Container::PublishedPort& one) {
    return Any(container.published_ports(),
               [&](auto& own) { return own.outside() == one.outside(); });
  };
  const auto devices_of = [](const Container& one) {
    Strings devices;
    for (const auto& device : one.cdi_devices()) devices.push_back(device.name());
    if (StrContains(one.gpus(), "device=")) devices.push_back(Join(Split(one.gpus(), "\""), ""));
    return devices;
  };
  return container.image() == wanted.image() && devices_of(container) == devices_of(wanted) &&
         (wanted.arguments().empty() ||
          std::ranges::equal(container.arguments(), wanted.arguments())) &&
         std::ranges::all_of(wanted.variables(), has_variable) &&
         std::ranges::all_of(wanted.published_ports(), has_port);
}

ContainerSurvey::ContainerSurvey(const facts::Job& job, std::vector<RunningProcess> processes)
    : job_(job),
      processes_(std::move(processes)),
      docker_runs_(Any(processes_, [](auto& one) { return one.name == "dockerd"; })) {
  for (const RunningProcess& process : processes_) {
    if (auto container = ContainerOfConmon(process, processes_)) podman_[process.pid] = *container;
  }
}

const std::vector<Container>& ContainerSurvey::RunningInDocker(const std::string& socket) {
  const auto [entry, is_new] = docker_.try_emplace(socket);
  if (is_new && docker_runs_)
    entry->second = DockerDaemon(socket).ListRunning().value_or(std::vector<Container>());
  return entry->second;
}

std::vector<Container> ContainerSurvey::RunningForUnit(const ContainerCommand& command,
                                                       uint32_t uid,
                                                       const std::vector<RunningProcess>& members) {
  std::vector<Container> all;
  if (command.engine == Container::DOCKER) all = RunningInDocker(command.socket);
  std::set<std::string> ids;
  for (const auto& [conmon, container] : podman_) {
    const auto process = std::ranges::find(processes_, conmon, &RunningProcess::pid);
    const bool is_member = Any(members, [&](auto& one) { return one.pid == process->pid; });
    // Each user has a store of its own, with names of its own.
    if (command.engine == Container::PODMAN && (is_member || process->uid == uid))
      all.push_back(container);
    if (is_member) ids.insert(container.id());
  }
  // conmon is not in the unit if Compose has reached Podman through its socket, or if a rootless
  // Podman has moved to its user's slice. So Podman's containers go by their names too.
  const bool is_compose = command.action == ContainerCommand::Action::kCompose;
  for (const Container& container : all) {
    const auto names_it = [&](const Container& one) {
      return HaveSameName(one, container) && (is_compose || one.name() == container.name());
    };
    if (Any(command.containers, names_it)) ids.insert(container.id());
  }
  // The client that runs now may have another command than the unit's files have.
  for (const RunningProcess& client : members) {
    if (client.name == "docker") ids.insert(ContainerOfClient(client.pid, all));
  }
  std::erase_if(all, [&](const Container& one) { return !ids.contains(one.id()); });
  return all;
}

void ContainerSurvey::AddContainers(const UnitFile& file,
                                    const std::vector<RunningProcess>& members,
                                    facts::Subject& subject) {
  if (subject.opaque().empty() || job_.foreign_root()) return;
  UnitContainers& unit = units_[file.name];
  const uint32_t uid = subject.user().uid();
  // The next reload of systemd will make another unit, and a change may well reload it.
  if (ModificationTimeOf(file.unit.source()) > ModificationTimeOf(file.unit.file())) {
    subject.set_opaque(Format(
        "{} has changed since systemd made a unit of it. Run `gpuform-agent reload-systemd` first",
        file.unit.source()));
    unit.running = RunningForUnit({}, uid, members);
    return;
  }
  unit.files = DropInsOf(file.name);
  unit.files.push_back(file.unit.has_source() ? file.unit.source() : file.unit.file());
  unit.files.push_back(VariablesFileOf("/etc", file.name));
  if (const auto command = ReadEngineCommand(subject, unit.files); command.ok()) {
    AddAskedContainers(*command, file, docker_runs_, subject);
    unit.running = RunningForUnit(*command, uid, members);
  } else {
    if (!subject.engine_command().empty())
      subject.set_opaque(Format("{}, and {}", subject.opaque(), MessageOf(command.status())));
    // The next start is then taken to be like the run that its conmon or its client shows.
    const bool has_client = Any(members, [](auto& one) { return one.name == "docker"; });
    unit.running = RunningForUnit({.engine = has_client ? Container::DOCKER : Container::PODMAN},
                                  uid, members);
    for (Container container : unit.running) {
      if (container.image_id().empty()) continue;
      if (!has_client) ResolvePodmanGpus("/usr/bin/podman", {}, container);
      *subject.add_containers() = container;
    }
  }
  // A privileged container has the GPUs without asking.
  for (Container& container : *subject.mutable_containers()) {
    const Container* run = RunOf(container, subject);
    if (run != nullptr && UsesCuda(*run)) container.set_gets_gpus(true);
  }
  // The first one stands for the unit's server.
  const auto rank = [&](const Container& one) {
    const bool runs = Any(unit.running, [&](auto& run) { return HaveSameName(one, run); });
    return std::tuple(!one.gets_gpus(), one.may_end(), one.may_end() && !runs);
  };
  std::stable_sort(subject.mutable_containers()->begin(), subject.mutable_containers()->end(),
                   [&](const Container& a, const Container& b) { return rank(a) < rank(b); });
}

const Container* ContainerSurvey::RunOf(const Container& container, const facts::Subject& unit) {
  const std::vector<Container>& running = units_[unit.name()].running;
  const auto run =
      std::ranges::find_if(running, [&](auto& one) { return HaveSameName(container, one); });
  if (run != running.end()) return &*run;
  return unit.containers_size() == 1 && !running.empty() ? running.data() : nullptr;
}

bool ContainerSurvey::UsesCuda(const Container& run) const {
  const std::vector<uint32_t> pids = ProcessesOf(run);
  return Any(processes_, [&](auto& one) { return one.uses_cuda && Contains(pids, one.pid); });
}

std::vector<uint32_t> ContainerSurvey::ProcessesOf(const Container& container) const {
  if (!container.has_pid()) return {};
  std::vector<uint32_t> pids = {container.pid()};
  // What `exec` starts in a container is no child of its first process.
  const std::string mounts = MountNamespaceOf(container.pid());
  const bool has_own_mounts = !mounts.empty() && mounts != MountNamespaceOf(1);
  for (const RunningProcess& other : has_own_mounts ? processes_ : std::vector<RunningProcess>()) {
    if (other.pid != pids[0] && MountNamespaceOf(other.pid) == mounts) pids.push_back(other.pid);
  }
  for (size_t i = 0; i < pids.size(); ++i) {
    for (const RunningProcess& other : processes_) {
      if (other.parent == pids[i] && !Contains(pids, other.pid)) pids.push_back(other.pid);
    }
  }
  return pids;
}

void ContainerSurvey::AddRun(const Container& run, const Strings& files,
                             Container& container) const {
  container.set_id(run.id());
  container.set_pid(run.pid());
  container.set_runs_other_image(!run.image_id().empty() && !container.image_id().empty() &&
                                 run.image_id() != container.image_id());
  if (const std::string mounts = MountNamespaceOf(run.pid()); mounts != MountNamespaceOf(1))
    container.set_mount_namespace(mounts);
  if (run.shares_network()) container.set_shares_network(true);
  if (!run.published_ports().empty()) *container.mutable_published_ports() = run.published_ports();
  const double started = WallTimeOfStart(run.pid());
  container.set_has_new_settings(
      Any(files, [&](const std::string& file) { return ModificationTimeOf(file) > started; }));
  if (job_.kind() != facts::Job::SURVEY || !container.gets_gpus() ||
      run.image_id() != container.image_id())
    return;
  // Prefer the server to an init or the shell of an entry script.
  const std::vector<uint32_t> pids = ProcessesOf(container);
  const auto server = std::ranges::find_if(processes_, [&](const RunningProcess& one) {
    return Contains(pids, one.pid) &&
           (one.uses_cuda || BaseName(one.program).starts_with("python"));
  });
  if (server != processes_.end()) *container.mutable_inside() = ReadProcess(server->pid, pids);
}

std::vector<uint32_t> ContainerSurvey::AddRunningState(facts::Subject& subject) {
  subject.clear_engine_command();
  UnitContainers& unit = units_[subject.name()];
  // A container of the same name that outlives its unit's run is someone else's.
  const std::string& state = subject.unit().active_state();
  if (state == "inactive" || state == "failed") unit.running.clear();
  for (const Container& run : unit.running) claimed_.insert(run.id());
  std::vector<uint32_t> all;
  for (Container& container : *subject.mutable_containers()) {
    if (const Container* run = RunOf(container, subject)) AddRun(*run, unit.files, container);
    const std::vector<uint32_t> pids = ProcessesOf(container);
    all.insert(all.end(), pids.begin(), pids.end());
    if (&container == &subject.containers(0)) AddContainerPorts(container, pids, subject);
    if (!job_.keeps_secrets()) DropSecrets(container);
  }
  return all;
}

std::vector<Container> ContainerSurvey::ListLoose() {
  std::vector<Container> all = RunningInDocker("");
  for (const auto& [conmon, container] : podman_) all.push_back(container);
  std::erase_if(all, [&](const Container& container) {
    return claimed_.contains(container.id()) || (!AsksForGpus(container) && !UsesCuda(container));
  });
  for (Container& container : all) DropSecrets(container);
  return all;
}

}  // namespace gpuform::agent
