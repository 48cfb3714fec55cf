#include "controller/rollout/pools.h"

namespace gpuform::controller {
namespace {

// A replica's name has a '=', so it is never the same as a host's.
std::string_view ReplicaName(const HostProgress& host) {
  return host.replica.empty() ? host.name : host.replica;
}

Serving BestCaseOf(const HostProgress& host) {
  if (host.IsDrained() || host.IsBeingDisrupted() || host.health == Health::kDown) {
    return Serving::kNothing;
  }
  return host.health == Health::kPartlyServing ? Serving::kPart : Serving::kAll;
}

}  // namespace

Pools::Pools(const Schedule& schedule) : schedule_(schedule) {
  for (size_t i = 0; i < schedule.hosts.size(); ++i) {
    const HostProgress& host = schedule.hosts[i];
    if (host.pool != 0) pools_[host.pool][ReplicaName(host)].push_back(i);
  }
}

const Pools::HostIndexes& Pools::ReplicaOf(const HostProgress& host) const {
  return pools_.at(host.pool).at(ReplicaName(host));
}

Serving Pools::ServesAtMost(const HostIndexes& replica) const {
  Serving worst = Serving::kAll;
  for (const size_t index : replica) worst = std::min(worst, BestCaseOf(schedule_.hosts[index]));
  return worst;
}

Serving Pools::ServesAtLeast(const HostIndexes& replica) const {
  const bool uncertain =
      Any(replica, [&](size_t index) { return schedule_.hosts[index].IsHealthUncertain(); });
  return uncertain ? Serving::kNothing : ServesAtMost(replica);
}

bool Pools::IsLastToServe(const HostProgress& host) const {
  // With no other replica, nothing could serve in its place however long the rollout waited.
  if (host.pool == 0 || pools_.at(host.pool).size() == 1) return false;
  const Serving own = ServesAtMost(ReplicaOf(host));
  return own != Serving::kNothing && !Any(pools_.at(host.pool), [&](const auto& other) {
           return other.first != ReplicaName(host) && ServesAtLeast(other.second) >= own;
         });
}

Strings Pools::OthersOutOfService(const HostProgress& host) const {
  Strings names;
  for (const auto& [name, replica] : pools_.at(host.pool)) {
    if (name == ReplicaName(host)) continue;
    for (const size_t index : replica) {
      if (ServesAtLeast({index}) != Serving::kAll) names.push_back(schedule_.hosts[index].name);
    }
  }
  return names;
}

std::vector<Pools::HostIndexes> Pools::SubstitutesFor(const HostProgress& host) const {
  std::vector<HostIndexes> substitutes;
  const Serving own = ServesAtMost(ReplicaOf(host));
  if (own == Serving::kNothing) return substitutes;
  for (const auto& [name, replica] : pools_.at(host.pool)) {
    if (name != ReplicaName(host) && ServesAtLeast(replica) >= own) substitutes.push_back(replica);
  }
  return substitutes;
}

}  // namespace gpuform::controller
