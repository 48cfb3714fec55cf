#include "controller/rollout/schedule.h"

#include <map>

namespace gpuform::controller {

std::vector<Replica> ReplicasOf(Schedule& schedule) {
  std::vector<Replica> replicas;
  std::map<std::string_view, size_t> index_by_name;
  for (HostProgress& host : schedule.hosts) {
    if (host.IsBystander()) continue;
    size_t index = replicas.size();
    if (!host.replica.empty()) index = index_by_name.emplace(host.replica, index).first->second;
    if (index == replicas.size()) replicas.emplace_back();
    replicas[index].push_back(&host);
  }
  return replicas;
}

bool MayMove(const Schedule& schedule, const HostProgress& host) {
  if (!host.IsReversed()) return schedule.IsRunning() && schedule.GoesForward();
  // Only a rollback that the user asked for can be paused.
  return schedule.IsRunning() || schedule.goal != Schedule::Goal::kRollBack;
}

}  // namespace gpuform::controller
