// Keeps a rollout from taking the last host that serves. A pool is the hosts of one playbook, which
// can serve in each other's place; HostProgress::pool numbers it. Pure, like the scheduler.
#pragma once

#include <map>

#include "controller/rollout/schedule.h"

namespace gpuform::controller {

// How much of its work a host or a replica does. A later value is better.
enum class Serving { kNothing, kPart, kAll };

// Works out what each replica serves. A replica serves as much as its worst host, and its hosts
// that the rollout does not change count too. The schedule must outlive this object.
class Pools {
 public:
  // Indexes into Schedule::hosts.
  using HostIndexes = std::vector<size_t>;

  explicit Pools(const Schedule& schedule);

  // Whether the host's replica may serve something, and no other in its pool is known to serve as
  // much. False for a host that is in no pool.
  bool IsLastToServe(const HostProgress& host) const;

  // For the rest, the host must be in a pool.
  // The hosts of the pool's other replicas that are not known to serve fully.
  Strings OthersOutOfService(const HostProgress& host) const;
  // The pool's other replicas that are believed to serve as much as the host's. Empty if the host's
  // replica serves nothing.
  std::vector<HostIndexes> SubstitutesFor(const HostProgress& host) const;
  const HostIndexes& ReplicaOf(const HostProgress& host) const;

 private:
  // These differ for a host whose health is uncertain: it may serve, but cannot be relied on to.
  Serving ServesAtMost(const HostIndexes& replica) const;
  Serving ServesAtLeast(const HostIndexes& replica) const;

  const Schedule& schedule_;
  // By pool, and then by the replica's name.
  std::map<uint32_t, std::map<std::string_view, HostIndexes>> pools_;
};

}  // namespace gpuform::controller
