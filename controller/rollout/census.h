// What the scheduler needs to know of a whole fleet, as counts that are kept up to date replica by
// replica. So a decision costs what has changed, and not the size of the fleet.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "controller/rollout/pools.h"

namespace gpuform::controller {

// All that decides whether a replica's waiting hosts may begin their turn. If one replica is
// refused, so is each later one with an equal demand.
struct Demand {
  auto operator<=>(const Demand&) const = default;

  // The hosts wait to be rolled back.
  bool reversed = false;
  size_t hosts = 0;
  // No host of the replica is still staging, or running a step.
  bool ready = true;
  bool already_out_of_service = false;
  bool disruptive = false;
  // One of the replica's hosts has failed, whether it waits or not.
  bool failed = false;
  // The kinds for which the hosts could be a canary.
  std::set<std::string> kinds;
  // How many more places they would take, by the index of the budget.
  std::map<size_t, size_t> places;
  uint32_t pool = 0;
  Serving serves_at_most = Serving::kNothing;
  Serving serves_at_least = Serving::kNothing;
};

// Hosts are given as indexes into Schedule::hosts, and replicas by their place in the order.
class Census {
 public:
  // The waiting replicas, by their demand. No set is empty.
  using Queues = std::map<Demand, std::set<size_t>>;

  struct Counts {
    // For each budget, the hosts that take up its room.
    std::vector<std::set<size_t>> budget_users;
    // For a budget that does not count hosts that are down, those that other rollouts disrupt.
    std::vector<std::set<size_t>> disrupted_by_others;
    // Hosts that run a step; those whose step is staging; and those in their turn that answer.
    size_t busy = 0;
    size_t staging = 0;
    size_t moving = 0;
    // The hosts that may begin to stage, each after its replica, which gives their order.
    std::set<std::pair<size_t, size_t>> unstaged;
    // Hosts by their wave's number. No entry is 0.
    std::map<uint32_t, size_t> wave_sizes;

    // Replicas of a wave whose turn has begun and not ended.
    std::set<size_t> under_way_in_wave;
    std::set<size_t> running_canaries;
    // Numbers of replicas, by kind. No entry is 0.
    std::map<std::string, size_t> running_canaries_by_kind;
    std::map<std::string, size_t> passed_canaries_by_kind;
    // Replicas that have failed at the rollout's goal. max_failures tolerates only the first sort.
    std::set<size_t> failed;
    std::set<size_t> failed_intolerably;
  };

  // `schedule` must outlive the census, and keep its hosts, budgets and pools.
  explicit Census(Schedule& schedule);

  // Call it after any of the replica's hosts has changed. After a change of the schedule's mode or
  // goal, call it for every replica.
  void Recount(size_t replica);

  // Every host is in one of `replica_count()` replicas. A bystander may be the only host of one.
  size_t replica_count() const { return replicas_.size(); }
  size_t ReplicaIndexOf(size_t host) const { return replica_of_[host]; }
  // The replica's hosts without its bystanders, so it may be empty; and all its hosts.
  const Replica& MoversOf(size_t replica) const { return replicas_[replica].movers; }
  const std::vector<size_t>& HostsOf(size_t replica) const { return replicas_[replica].hosts; }
  // The replica's hosts that wait to be rolled back, or else those that wait to go forward.
  Replica WaitingHostsOf(size_t replica, bool reversed) const;
  size_t IndexOf(const HostProgress& host) const { return &host - schedule_.hosts.data(); }

  const Counts& counts() const { return counts_; }
  const Queues& queues() const { return queues_; }
  const Pools& pools() const { return pools_; }

 private:
  enum class CanaryState { kNone, kRunning, kPassed };
  // How a host or a replica was last counted, so that this can be taken back.
  struct CountedHost {
    bool busy = false;
    bool staging = false;
    bool moving = false;
    uint32_t wave = 0;
  };
  struct CountedReplica {
    Replica movers;
    std::vector<size_t> hosts;
    CanaryState canary = CanaryState::kNone;
    std::vector<Queues::iterator> queued_in;
  };

  void RecountHost(size_t index);
  void RecountBatch(size_t replica);
  void RecountFailure(size_t replica);
  void Requeue(size_t replica);
  std::optional<Demand> DemandOf(size_t replica, bool reversed) const;

  const Schedule& schedule_;
  Pools pools_;
  std::vector<CountedHost> hosts_;
  std::vector<CountedReplica> replicas_;
  std::vector<size_t> replica_of_;
  Counts counts_;
  Queues queues_;
};

// Whether the host has failed at what the rollout is now trying to do.
bool FailsGoal(const Schedule& schedule, const HostProgress& host);

}  // namespace gpuform::controller
