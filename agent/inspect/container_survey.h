// Finds the containers of a unit: those that its next start asks for, and those that run for it.
// A container's processes are seldom in its unit's cgroup. Podman's belong to the unit that has
// their conmon, and Docker's to the unit whose command names them.
#pragma once

#include <map>
#include <set>

#include "agent/inspect/container_command.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/unit_file.h"

namespace gpuform::agent {

// Part of one survey, which asks each engine only once what runs.
class ContainerSurvey {
 public:
  ContainerSurvey(const facts::Job& job, std::vector<RunningProcess> processes);

  // Turns the subject's engine_command into its containers. If it cannot, it adds the reason to
  // the subject's `opaque`, and takes those that run for it. `members` are the processes in the
  // unit's cgroup.
  void AddContainers(const UnitFile& file, const std::vector<RunningProcess>& members,
                     facts::Subject& subject);

  // Call it once the subject has its unit's state. Adds what runs in its containers, returns
  // those processes, and drops what may be secret.
  std::vector<uint32_t> AddRunningState(facts::Subject& subject);

  // The running containers that have GPUs, and that AddRunningState gave to no unit.
  std::vector<facts::Container> ListLoose();

  // The processes in a running container, its first one first.
  std::vector<uint32_t> ProcessesOf(const facts::Container& container) const;

 private:
  // What a unit's next start and its present run have, until AddRunningState joins them.
  struct UnitContainers {
    std::vector<facts::Container> running;
    // The files that decide the containers' options.
    Strings files;
  };

  // Empty if the daemon cannot be asked.
  const std::vector<facts::Container>& RunningInDocker(const std::string& socket);
  // `uid` is the unit's user.
  std::vector<facts::Container> RunningForUnit(const ContainerCommand& command, uint32_t uid,
                                               const std::vector<RunningProcess>& members);
  // The running container that stands where `container` will, or null.
  const facts::Container* RunOf(const facts::Container& container, const facts::Subject& unit);
  bool UsesCuda(const facts::Container& run) const;
  void AddRun(const facts::Container& run, const Strings& files, facts::Container& container) const;

  const facts::Job& job_;
  const std::vector<RunningProcess> processes_;
  const bool docker_runs_;
  // Podman's, by the process id of their conmon.
  std::map<uint32_t, facts::Container> podman_;
  // By the daemon's socket.
  std::map<std::string, std::vector<facts::Container>> docker_;
  std::map<std::string, UnitContainers> units_;
  // The ids of the containers that belong to a unit.
  std::set<std::string> claimed_;
};

// Whether `container` is the one that Docker has made for the command `docker run` which asked for
// `wanted`, and gave it no name.
bool WasMadeFor(const facts::Container& container, const facts::Container& wanted);

}  // namespace gpuform::agent
