#include "controller/rollout/pools.h"

namespace gpuform::controller {
namespace {

Serving BestCaseOf(const HostProgress& host) {
  if (host.IsDrained() || host.IsBeingDisrupted() || host.health == Health::kDown) {
    return Serving::kNothing;
  }
  return host.health == Health::kPartlyServing ? Serving::kPart : Serving::kAll;
}

Serving WorstCaseOf(const HostProgress& host) {
  return host.IsHealthUncertain() ? Serving::kNothing : BestCaseOf(host);
}

}  // namespace

Pools::Pools(const Schedule& schedule) : schedule_(schedule), replica_of_(schedule.hosts.size()) {
  std::map<std::pair<uint32_t, std::string_view>, size_t> by_name;
  for (size_t i = 0; i < schedule.hosts.size(); ++i) {
    const HostProgress& host = schedule.hosts[i];
    if (host.pool == 0) continue;
    size_t replica = replicas_.size();
    if (!host.replica.empty()) {
      replica = by_name.try_emplace({host.pool, host.replica}, replica).first->second;
    }
    if (replica == replicas_.size()) replicas_.emplace_back();
    replicas_[replica].hosts.push_back(i);
    replica_of_[i] = replica;
  }
  for (const PooledReplica& replica : replicas_) {
    if (!replica.hosts.empty()) Recount(replica.hosts[0]);
  }
}

void Pools::Recount(size_t host) {
  if (schedule_.hosts[host].pool == 0) return;
  Pool& pool = pools_[schedule_.hosts[host].pool];
  PooledReplica& replica = replicas_[replica_of_[host]];
  pool[replica.at_least].erase(replica_of_[host]);
  replica.at_most = replica.at_least = Serving::kAll;
  for (const size_t index : replica.hosts) {
    replica.at_most = std::min(replica.at_most, BestCaseOf(schedule_.hosts[index]));
    replica.at_least = std::min(replica.at_least, WorstCaseOf(schedule_.hosts[index]));
  }
  pool[replica.at_least].insert(replica_of_[host]);
}

Serving Pools::ServesAtMost(size_t host) const { return replicas_[replica_of_[host]].at_most; }

Serving Pools::ServesAtLeast(size_t host) const { return replicas_[replica_of_[host]].at_least; }

bool Pools::IsLastToServe(size_t host) const {
  if (ServesAtMost(host) == Serving::kNothing) return false;
  size_t size = 0;
  for (const auto& [level, replicas] : pools_.at(schedule_.hosts[host].pool)) {
    size += replicas.size();
  }
  // With no other replica, nothing could serve in its place however long the rollout waited.
  return size > 1 && SubstitutesFor(host, 1).empty();
}

Strings Pools::OthersOutOfService(size_t host) const {
  std::set<size_t> out;
  for (const auto& [level, replicas] : pools_.at(schedule_.hosts[host].pool)) {
    if (level == Serving::kAll) continue;
    for (const size_t replica : replicas) {
      if (replica == replica_of_[host]) continue;
      out.insert(replicas_[replica].hosts.begin(), replicas_[replica].hosts.end());
    }
  }
  Strings names;
  for (const size_t index : out) {
    const HostProgress& other = schedule_.hosts[index];
    if (WorstCaseOf(other) != Serving::kAll) names.push_back(other.name);
  }
  return names;
}

std::vector<Pools::HostIndexes> Pools::SubstitutesFor(size_t host, size_t limit) const {
  std::vector<HostIndexes> substitutes;
  const Serving own = ServesAtMost(host);
  if (own == Serving::kNothing) return substitutes;
  for (const auto& [level, replicas] : pools_.at(schedule_.hosts[host].pool)) {
    if (level < own) continue;
    for (const size_t replica : replicas) {
      if (substitutes.size() == limit) return substitutes;
      if (replica != replica_of_[host]) substitutes.push_back(replicas_[replica].hosts);
    }
  }
  return substitutes;
}

}  // namespace gpuform::controller
