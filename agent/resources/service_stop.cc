#include "agent/resources/service_stop.h"

#include <csignal>
#include <thread>

#include "agent/doctor/doctor.h"
#include "agent/host/service_control.h"
#include "agent/host/systemd.h"
#include "agent/inspect/processes.h"

namespace gpuform::agent {
namespace {

// As long as `docker stop` and `podman stop` wait.
constexpr std::chrono::seconds kContainerGraceTime{10};
// The driver can take long to free a large model's memory.
constexpr std::chrono::seconds kContainerKillTime{120};
// The engine frees a container's name and ports a moment after its processes have ended.
constexpr std::chrono::seconds kContainerRemovalTime{2};

// A container's first process, whose end is the end of all the others.
struct ContainerRun {
  bool HasEnded() const { return StartTimeOf(pid) != start; }

  std::string name;
  uint32_t pid = 0;
  uint64_t start = 0;
};

// The containers that the unit's present run has started, and is attached to.
std::vector<ContainerRun> AttachedContainersOf(const std::string& unit) {
  const uint32_t client = QueryUnitState(unit).value_or(UnitState()).main_pid;
  const uint64_t client_start = client == 0 ? 0 : StartTimeOf(client);
  if (client_start == 0) return {};
  const facts::Subject subject = SurveyUnit(unit, {}).value_or(facts::Subject());
  std::vector<ContainerRun> runs;
  for (const facts::Container& container : subject.containers()) {
    if (container.is_detached() || !container.has_pid()) continue;
    const uint64_t start = StartTimeOf(container.pid());
    if (start < client_start) continue;
    runs.push_back(
        {container.name().empty() ? container.id() : container.name(), container.pid(), start});
  }
  return runs;
}

// Leaves in `runs` those that have not ended within `patience`.
void SignalContainers(std::vector<ContainerRun>& runs, int signal, std::chrono::seconds patience) {
  for (const ContainerRun& run : runs) kill(static_cast<pid_t>(run.pid), signal);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!runs.empty() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    std::erase_if(runs, std::mem_fn(&ContainerRun::HasEnded));
  }
}

}  // namespace

Status StopServiceAndContainers(const std::string& unit) {
  std::vector<ContainerRun> runs = AttachedContainersOf(unit);
  RETURN_IF_ERROR(StopService(unit));
  std::erase_if(runs, std::mem_fn(&ContainerRun::HasEnded));
  if (runs.empty()) return OkStatus();
  SignalContainers(runs, SIGTERM, kContainerGraceTime);
  SignalContainers(runs, SIGKILL, kContainerKillTime);
  if (!runs.empty()) {
    return Failed("{} has stopped, and its container {} (process {}) does not end", unit,
                  runs[0].name, runs[0].pid);
  }
  std::this_thread::sleep_for(kContainerRemovalTime);
  return OkStatus();
}

}  // namespace gpuform::agent
