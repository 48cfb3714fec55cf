// Keeps a rollout from taking the last host that serves. A pool is the hosts of one playbook, which
// can serve in each other's place; HostProgress::pool numbers it. Pure, like the scheduler.
#pragma once

#include <map>
#include <set>

#include "controller/rollout/schedule.h"

namespace gpuform::controller {

// How much of its work a host or a replica does. A later value is better.
enum class Serving { kNothing, kPart, kAll };

// Works out what each replica serves. A replica serves as much as its worst host, and its hosts
// that the rollout does not change count too. The schedule must outlive this object. Hosts are
// given as indexes into Schedule::hosts.
class Pools {
 public:
  using HostIndexes = std::vector<size_t>;

  explicit Pools(const Schedule& schedule);
  // Call it after the host has changed.
  void Recount(size_t host);

  // What the host's replica serves. The two differ if the health of one of its hosts is uncertain:
  // it may serve, but cannot be relied on to. kNothing for a host that is in no pool.
  Serving ServesAtMost(size_t host) const;
  Serving ServesAtLeast(size_t host) const;

  // Whether the host's replica may serve something, and no other in its pool is known to serve as
  // much. False for a host that is in no pool.
  bool IsLastToServe(size_t host) const;

  // For the rest, the host must be in a pool.
  // The hosts of the pool's other replicas that are not known to serve fully.
  Strings OthersOutOfService(size_t host) const;
  // Up to `limit` of the pool's other replicas that are believed to serve as much as the host's.
  // Empty if the host's replica serves nothing.
  std::vector<HostIndexes> SubstitutesFor(size_t host, size_t limit) const;
  const HostIndexes& ReplicaOf(size_t host) const { return replicas_[replica_of_[host]].hosts; }

 private:
  struct PooledReplica {
    HostIndexes hosts;
    Serving at_most = Serving::kNothing;
    Serving at_least = Serving::kNothing;
  };
  // Indexes into `replicas_`, by what they serve at least.
  using Pool = std::map<Serving, std::set<size_t>>;

  const Schedule& schedule_;
  // The first one has no hosts, and stands for those that are in no pool.
  std::vector<PooledReplica> replicas_{1};
  std::vector<size_t> replica_of_;
  std::map<uint32_t, Pool> pools_;
};

}  // namespace gpuform::controller
