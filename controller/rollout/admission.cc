#include "controller/rollout/admission.h"

#include <map>
#include <set>

#include "common/format.h"
#include "controller/rollout/pools.h"

namespace gpuform::controller {
namespace {

// The hosts of one replica that wait for their turn. They are admitted together or not at all.
struct Candidate {
  Replica hosts;
  // The kinds for which these hosts could be a canary.
  std::set<std::string_view> kinds;
  // No host of the replica is still staging, or running a step.
  bool ready = true;
  bool already_out_of_service = false;
  bool disruptive = false;
  // One of the replica's hosts has failed, whether it waits or not.
  bool failed = false;
};

std::set<std::string_view> KindsOf(const Replica& replica) {
  std::set<std::string_view> kinds;
  for (const HostProgress* host : replica) {
    if (host->impact != Impact::kRecordsOnly) kinds.insert(host->kind);
  }
  return kinds;
}

// Whether the host takes up room in `budget`, which must be one of its own.
bool UsesBudget(const HostProgress& host, const Budget& budget) {
  return host.IsBeingDisrupted() ||
         (budget.counts_down_hosts && (host.CountsAsDown() || host.IsDrained()));
}

std::string OutOfServiceText(const Strings& hosts) {
  return Format("{} {} out of service", JoinSome(hosts), hosts.size() == 1 ? "is" : "are");
}

// One round of admission. It first counts what is under way, and then offers each candidate a turn.
class Admission {
 public:
  Admission(Schedule& schedule, int64_t now)
      : schedule_(schedule), now_(now), pools_(schedule), budget_users_(schedule.budgets.size()) {}

  void Run(const std::vector<Replica>& replicas) {
    for (const HostProgress& host : schedule_.hosts) CountHost(host);
    for (const Replica& replica : replicas) CountReplica(replica);

    std::vector<Candidate> canaries;
    std::vector<Candidate> others;
    for (const Replica& replica : replicas) {
      const Candidate rollback = CandidateOf(replica, /*reversed=*/true);
      if (!rollback.hosts.empty()) AdmitRollback(rollback);
      Candidate forward = CandidateOf(replica, /*reversed=*/false);
      if (forward.hosts.empty()) continue;
      const bool unproven = Any(forward.kinds, [&](std::string_view kind) {
        return passed_canaries_[kind] < schedule_.canaries;
      });
      (unproven ? canaries : others).push_back(std::move(forward));
    }
    // A host that is down goes first: it costs nothing, and may free a budget. But a canary proves
    // little unless it restarts, so among canaries that counts for more.
    std::stable_sort(canaries.begin(), canaries.end(), [](const auto& a, const auto& b) {
      return std::pair(a.disruptive, a.already_out_of_service) >
             std::pair(b.disruptive, b.already_out_of_service);
    });
    std::ranges::stable_partition(others, &Candidate::already_out_of_service);
    for (const Candidate& candidate : canaries) AdmitCanary(candidate);
    for (const Candidate& candidate : others) AdmitToWave(candidate);
    // This comes last, so that it names the hosts that were admitted in this round too.
    ExplainFullBudgets();
  }

 private:
  void CountHost(const HostProgress& host) {
    for (const size_t budget : host.budgets) {
      if (UsesBudget(host, schedule_.budgets[budget])) budget_users_[budget].push_back(host.name);
    }
    if (host.IsMoving() && !host.IsLost()) ++moving_;
    if (host.batch.wave() > wave_) {
      wave_ = host.batch.wave();
      hosts_in_wave_ = 0;
    }
    if (host.batch.wave() == wave_) ++hosts_in_wave_;
  }

  void CountReplica(const Replica& replica) {
    const bool under_way = AnyHost(replica, [](const HostProgress& host) {
      return !host.IsSettled() && (!host.IsWaiting() || host.IsReversed());
    });
    if (!AnyHost(replica, &HostProgress::IsCanary)) {
      const bool in_wave = AnyHost(replica, [](auto& host) { return host.batch.wave() != 0; });
      // A host that does not answer must not keep its wave open for ever.
      wave_under_way_ |= under_way && in_wave && !AnyHost(replica, &HostProgress::IsLost);
    } else if (under_way) {
      CountRunningCanary(replica);
    } else if (!AnyHost(replica, std::not_fn(InPhase(Phase::kDone)))) {
      for (const std::string_view kind : KindsOf(replica)) ++passed_canaries_[kind];
    }
  }

  void CountRunningCanary(const Replica& canary) {
    for (const std::string_view kind : KindsOf(canary)) ++running_canaries_[kind];
    for (const HostProgress* host : canary) running_canary_names_.push_back(host->name);
  }

  // The replica's hosts that wait to be rolled back, or else those that wait to go forward.
  Candidate CandidateOf(const Replica& replica, bool reversed) const {
    Candidate candidate;
    for (HostProgress* host : replica) {
      candidate.ready &= host->IsIdle() && host->phase != Phase::kStaging &&
                         !(reversed && host->phase == Phase::kSwitching);
      candidate.failed |= host->HasFailed();
      if (!host->IsWaiting() || host->IsReversed() != reversed || !MayMove(schedule_, *host)) {
        continue;
      }
      candidate.hosts.push_back(host);
      candidate.already_out_of_service |= host->CountsAsDown() || host->IsDrained();
      candidate.disruptive |= host->IsDisruptive();
    }
    candidate.kinds = KindsOf(candidate.hosts);
    return candidate;
  }

  // Notes why the candidate's queued hosts wait. Those that are still staging are not waiting yet.
  void Defer(const Candidate& candidate, WaitReason reason, const std::string& why) const {
    for (HostProgress* host : candidate.hosts) {
      if (host->phase == Phase::kQueued) host->Await(reason, why, now_);
    }
  }

  void DeferForCanary(const Candidate& candidate) const {
    const std::string names =
        running_canary_names_.empty() ? next_canary_ : JoinSome(running_canary_names_);
    Defer(candidate, WaitReason::kCanary, Format("the canary has not passed: {}", names));
  }

  void DeferForWave(const Candidate& candidate) const {
    Defer(candidate, WaitReason::kWave, Format("wave {} has not ended", wave_));
  }

  // Whether admitting the host would take another place in the budget at `index`.
  bool NeedsRoomIn(size_t index, const HostProgress& host) const {
    return host.IsDisruptive() && !UsesBudget(host, schedule_.budgets[index]);
  }

  // If the candidate does not fit, ExplainFullBudgets will tell its hosts why.
  bool FitsBudgets(const Candidate& candidate) {
    std::map<size_t, size_t> needed_by_budget;
    for (const HostProgress* host : candidate.hosts) {
      for (const size_t index : host->budgets) {
        if (NeedsRoomIn(index, *host)) ++needed_by_budget[index];
      }
    }
    for (const auto& [index, needed] : needed_by_budget) {
      const Budget& budget = schedule_.budgets[index];
      const size_t used = budget_users_[index].size();
      const bool takes_any_one_replica = used == 0 && !budget.counts_down_hosts;
      if (used + needed <= budget.limit || takes_any_one_replica) continue;
      for (HostProgress* host : candidate.hosts) {
        if (host->phase == Phase::kQueued) over_budget_.emplace_back(host, index);
      }
      return false;
    }
    return true;
  }

  void ExplainFullBudgets() const {
    for (const auto& [host, index] : over_budget_) {
      const Budget& budget = schedule_.budgets[index];
      const Strings& users = budget_users_[index];
      const std::string detail =
          users.empty() ? "too small for its replica" : "and " + OutOfServiceText(users);
      host->Await(WaitReason::kBudget, Format("{} is {}, {}", budget.name, budget.limit, detail),
                  now_);
    }
  }

  // Whether another replica serves while the candidate is out. If not, defers the candidate.
  bool LeavesOneServing(const Candidate& candidate) const {
    const HostProgress& first = *candidate.hosts[0];
    if (!candidate.disruptive || !pools_.IsLastToServe(first)) return true;
    const bool alone = first.replica.empty();
    Defer(candidate, WaitReason::kBudget,
          Format("{} is the last {} that serves, and {}", alone ? first.name : first.replica,
                 alone ? "host" : "replica", OutOfServiceText(pools_.OthersOutOfService(first))));
    return false;
  }

  bool HasRoom(const Candidate& candidate) {
    return FitsBudgets(candidate) && LeavesOneServing(candidate);
  }

  // Begins the candidate's turn. If it is not ready, or no slot is free, defers it and returns
  // false.
  bool TryBeginTurn(const Candidate& candidate) {
    if (!candidate.ready) {
      Defer(candidate, WaitReason::kReplica, "the rest of its replica is not ready");
      return false;
    }
    if (moving_ >= schedule_.hosts_at_once) {
      Defer(candidate, WaitReason::kSlot, Format("--parallel is {}", schedule_.hosts_at_once));
      return false;
    }
    for (HostProgress* host : candidate.hosts) {
      for (const size_t index : host->budgets) {
        if (NeedsRoomIn(index, *host)) budget_users_[index].push_back(host->name);
      }
      host->Enter(Phase::kDraining, now_);
      ++moving_;
    }
    return true;
  }

  void AdmitRollback(const Candidate& candidate) {
    // A replica that has failed on the new stack goes back even if it is the last that serves.
    const bool broken = candidate.failed || schedule_.goal != Schedule::Goal::kRollBack;
    if (broken ? FitsBudgets(candidate) : HasRoom(candidate)) TryBeginTurn(candidate);
  }

  // Canaries go one kind at a time, so a playbook that is bad for every kind costs only the first.
  void AdmitCanary(const Candidate& candidate) {
    const bool joins_running = std::ranges::all_of(candidate.kinds, [&](std::string_view kind) {
      return running_canaries_.contains(kind) &&
             passed_canaries_[kind] + running_canaries_[kind] < schedule_.canaries;
    });
    if (!next_canary_.empty() || (!running_canary_names_.empty() && !joins_running)) {
      return DeferForCanary(candidate);
    }
    if (!HasRoom(candidate)) return;
    if (wave_under_way_) DeferForWave(candidate);
    if (wave_under_way_ || !TryBeginTurn(candidate)) {
      next_canary_ = candidate.hosts[0]->name;
      return;
    }
    for (HostProgress* host : candidate.hosts) host->batch = Batch::Canary();
    CountRunningCanary(candidate.hosts);
  }

  void AdmitToWave(const Candidate& candidate) {
    // A change to the records alone waits for no canary or wave.
    if (candidate.kinds.empty()) {
      if (HasRoom(candidate)) TryBeginTurn(candidate);
      return;
    }
    if (!running_canary_names_.empty() || !next_canary_.empty()) return DeferForCanary(candidate);
    const bool overfills_wave =
        schedule_.wave_size != 0 && hosts_in_wave_ + candidate.hosts.size() > schedule_.wave_size;
    const bool needs_new_wave = wave_ == 0 || overfills_wave;
    if (needs_new_wave && wave_under_way_) return DeferForWave(candidate);
    if (!HasRoom(candidate)) return;
    // No host overtakes one that is only slow, so that the order is the one that the plan showed.
    if (!next_in_wave_.empty()) {
      return Defer(candidate, WaitReason::kSlot, next_in_wave_ + " is ahead of it");
    }
    if (!TryBeginTurn(candidate)) {
      next_in_wave_ = candidate.hosts[0]->name;
      return;
    }
    if (needs_new_wave) {
      ++wave_;
      hosts_in_wave_ = 0;
    }
    for (HostProgress* host : candidate.hosts) host->batch = Batch::Wave(wave_);
    hosts_in_wave_ += candidate.hosts.size();
    wave_under_way_ = true;
  }

  Schedule& schedule_;
  const int64_t now_;
  const Pools pools_;
  // For each budget, the hosts that take up its room.
  std::vector<Strings> budget_users_;
  // Hosts that did not fit, each with the index of the budget that is full.
  std::vector<std::pair<HostProgress*, size_t>> over_budget_;
  size_t moving_ = 0;

  // Numbers of replicas, by kind.
  std::map<std::string_view, uint32_t> passed_canaries_;
  std::map<std::string_view, uint32_t> running_canaries_;
  Strings running_canary_names_;
  // A host that has been chosen as the next canary, but cannot go yet.
  std::string next_canary_;

  // The latest wave's number.
  uint32_t wave_ = 0;
  size_t hosts_in_wave_ = 0;
  bool wave_under_way_ = false;
  // A host that is next in its wave, but cannot go yet.
  std::string next_in_wave_;
};

}  // namespace

void Admit(Schedule& schedule, const std::vector<Replica>& replicas, int64_t now) {
  Admission(schedule, now).Run(replicas);
}

}  // namespace gpuform::controller
