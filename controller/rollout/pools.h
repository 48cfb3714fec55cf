// Keeps a rollout from taking the last host that serves. A pool is the hosts of one playbook, which
// can stand in for each other; `Turn.pool` numbers it. Pure, like the scheduler.
#pragma once

#include <map>

#include "controller/rollout/turns.h"

namespace gpuform::controller {

// How much of its work a host or a replica does. A later value is better.
enum class Serving { kNothing, kPart, kAll };

// What each replica serves, from a schedule's turns. A replica serves as much as its worst host,
// and its hosts that the rollout does not change count too. The schedule must outlive it.
class Pools {
 public:
  explicit Pools(const Schedule& schedule);

  // Whether `turn`'s replica may serve something, and no other in its pool is known to serve as
  // much. False for a host that is in no pool.
  bool IsLastToServe(const Turn& turn) const;
  // The hosts of the other replicas in its pool that are not known to serve fully.
  Strings OthersOutOfService(const Turn& turn) const;

  // The other replicas in its pool that are believed to serve as much as `turn`'s, each as the
  // indexes of its turns. Empty if `turn`'s replica serves nothing.
  std::vector<std::vector<int>> StandInsFor(const Turn& turn) const;
  // The indexes of the turns of its own replica. It must be in a pool.
  const std::vector<int>& ReplicaOf(const Turn& turn) const;

 private:
  // A host that could not be asked may serve, but cannot be relied on to.
  Serving AtMost(const std::vector<int>& replica) const;
  Serving AtLeast(const std::vector<int>& replica) const;

  const Schedule& schedule_;
  // The turns' indexes, by pool and then by the replica's name.
  std::map<uint32_t, std::map<std::string_view, std::vector<int>>> pools_;
};

}  // namespace gpuform::controller
