#include "controller/rollout/admission.h"

#include <queue>

#include "common/format.h"

namespace gpuform::controller {
namespace {

constexpr size_t kMaxListed = 100;

// The hosts of one replica that wait for their turn. They are admitted together or not at all.
struct Candidate {
  size_t replica = 0;
  // Valid until the candidate is admitted.
  const Demand& demand;
};

size_t CountOf(const std::map<std::string, size_t>& counts, const std::string& kind) {
  const auto found = counts.find(kind);
  return found == counts.end() ? 0 : found->second;
}

std::string OutOfServiceText(const Strings& hosts) {
  return Format("{} {} out of service", JoinSome(hosts), hosts.size() == 1 ? "is" : "are");
}

// One round of admission, which offers each candidate a turn.
class Admission {
 public:
  Admission(ScheduleEditor& editor, size_t explained, int64_t now)
      : editor_(editor), explanations_left_(explained), now_(now) {}

  bool Run() {
    // One that goes back whoever serves comes first, so that no other relies on it to serve.
    OfferInOrder(&Admission::AdmitRollback, [&](const Demand& demand) -> Rank {
      if (!demand.reversed) return std::nullopt;
      return MustGoBack(demand) ? 0 : 1;
    });
    // A host that is down goes first: it costs nothing, and may free a budget. But a canary proves
    // little unless it restarts, so among canaries that counts for more.
    OfferInOrder(&Admission::AdmitCanary, [&](const Demand& demand) -> Rank {
      if (demand.reversed || !IsUnproven(demand)) return std::nullopt;
      return (demand.disruptive ? 0 : 2) + (demand.already_out_of_service ? 0 : 1);
    });
    OfferInOrder(&Admission::AdmitToWave, [&](const Demand& demand) -> Rank {
      if (demand.reversed || IsUnproven(demand)) return std::nullopt;
      return demand.already_out_of_service ? 0 : 1;
    });
    // This comes last, so that it names the hosts that were admitted in this round too.
    ExplainFullBudgets();
    return lacked_room_;
  }

 private:
  // A lower one goes first. Unset for a demand that is not to be offered a turn now.
  using Rank = std::optional<int>;

  // Calls `admit` for the waiting replicas, by rank and then in their own order. Once one has been
  // refused, the rest of its queue would be too, so those are visited only to be told why.
  void OfferInOrder(bool (Admission::*admit)(const Candidate&),
                    const std::function<Rank(const Demand&)>& rank_of) {
    using Head = std::tuple<int, size_t, const Census::Queues::value_type*>;
    std::vector<Head> firsts;
    for (const auto& queue : census_.queues()) {
      if (const Rank rank = rank_of(queue.first)) {
        firsts.emplace_back(*rank, *queue.second.begin(), &queue);
      }
    }
    std::priority_queue heads(std::greater<>(), std::move(firsts));
    while (!heads.empty()) {
      const auto [rank, replica, queue] = heads.top();
      heads.pop();
      // Admitting a queue's last replica deletes the queue, so look for the next one first.
      const auto after = queue->second.upper_bound(replica);
      const bool has_next = after != queue->second.end();
      const bool admitted = (this->*admit)({replica, queue->first});
      if (!admitted && explanations_left_ > 0) --explanations_left_;
      if (has_next && (admitted || explanations_left_ > 0)) heads.emplace(rank, *after, queue);
    }
  }

  bool IsUnproven(const Demand& demand) const {
    return Any(demand.kinds, [&](const std::string& kind) {
      return CountOf(counts_.passed_canaries_by_kind, kind) < schedule_.canaries;
    });
  }

  Replica HostsOf(const Candidate& candidate) const {
    return census_.WaitingHostsOf(candidate.replica, candidate.demand.reversed);
  }

  // Notes why the candidate's queued hosts wait. Those that are still staging are not waiting yet.
  // Returns false, as the callers do for a candidate that was not admitted.
  bool Defer(const Candidate& candidate, WaitReason reason,
             const std::function<std::string()>& why) {
    if (explanations_left_ == 0) return false;
    for (HostProgress* host : HostsOf(candidate)) {
      if (host->phase == Phase::kQueued) editor_.Explain(*host, reason, why(), now_);
    }
    return false;
  }

  bool DeferForCanary(const Candidate& candidate) {
    return Defer(candidate, WaitReason::kCanary, [&] {
      Strings names;
      for (const size_t replica : counts_.running_canaries) {
        for (const HostProgress* host : census_.MoversOf(replica)) names.push_back(host->name);
      }
      return "the canary has not passed: " + (names.empty() ? next_canary_ : JoinSome(names));
    });
  }

  bool DeferForWave(const Candidate& candidate) {
    return Defer(candidate, WaitReason::kWave,
                 [&] { return Format("wave {} has not ended", LatestWave()); });
  }

  // 0 before the first.
  uint32_t LatestWave() const {
    return counts_.wave_sizes.empty() ? 0 : counts_.wave_sizes.rbegin()->first;
  }

  bool IsWaveUnderWay() const { return admitted_to_wave_ || !counts_.under_way_in_wave.empty(); }

  // If the candidate does not fit, ExplainFullBudgets will tell its hosts why.
  bool FitsBudgets(const Candidate& candidate) {
    for (const auto& [index, needed] : candidate.demand.places) {
      const Budget& budget = schedule_.budgets[index];
      size_t used = counts_.budget_users[index].size();
      // The repair of a host that is down takes nothing away, and must not wait for a long rollout.
      if (!candidate.demand.already_out_of_service) {
        used += counts_.disrupted_by_others[index].size();
      }
      const bool takes_any_one_replica = used == 0 && !budget.counts_down_hosts;
      if (used + needed <= budget.limit || takes_any_one_replica) continue;
      lacked_room_ = true;
      if (explanations_left_ == 0) return false;
      for (HostProgress* host : HostsOf(candidate)) {
        if (host->phase == Phase::kQueued) over_budget_[index].push_back(host);
      }
      return false;
    }
    return true;
  }

  void ExplainFullBudgets() {
    for (const auto& [index, hosts] : over_budget_) {
      const Budget& budget = schedule_.budgets[index];
      const std::string why = Format("{} is {}, {}", budget.name, budget.limit, UsersText(index));
      for (HostProgress* host : hosts) editor_.Explain(*host, WaitReason::kBudget, why, now_);
    }
  }

  std::string UsersText(size_t budget) const {
    const std::set<size_t>& own = counts_.budget_users[budget];
    const std::set<size_t>& others = counts_.disrupted_by_others[budget];
    const size_t count = own.size() + others.size();
    if (count == 0) return "too small for its replica";
    // A whole fleet may be down, and listing it in each decision would cost too much.
    if (count > kMaxListed) return Format("and {} hosts are out of service", count);
    Strings names;
    for (const size_t index : own) names.push_back(schedule_.hosts[index].name);
    for (const size_t index : others) names.push_back(schedule_.hosts[index].name);
    return "and " + OutOfServiceText(names);
  }

  // Whether another replica serves while the candidate is out. If not, defers the candidate.
  bool LeavesOneServing(const Candidate& candidate) {
    if (!candidate.demand.disruptive || candidate.demand.pool == 0) return true;
    const HostProgress& first = *HostsOf(candidate)[0];
    if (!census_.pools().IsLastToServe(census_.IndexOf(first))) return true;
    lacked_room_ = true;
    return Defer(candidate, WaitReason::kBudget, [&] {
      const bool alone = first.replica.empty();
      return Format("{} is the last {} that serves, and {}", alone ? first.name : first.replica,
                    alone ? "host" : "replica",
                    OutOfServiceText(census_.pools().OthersOutOfService(census_.IndexOf(first))));
    });
  }

  bool HasRoom(const Candidate& candidate) {
    return FitsBudgets(candidate) && LeavesOneServing(candidate);
  }

  // Begins the candidate's turn, in `batch` if that is set. If it is not ready, or no slot is free,
  // defers it and returns false.
  bool TryBeginTurn(const Candidate& candidate, std::optional<Batch> batch = std::nullopt) {
    if (!candidate.demand.ready) {
      return Defer(candidate, WaitReason::kReplica,
                   [] { return "the rest of its replica is not ready"; });
    }
    if (counts_.moving >= schedule_.hosts_at_once) {
      return Defer(candidate, WaitReason::kSlot,
                   [&] { return Format("--parallel is {}", schedule_.hosts_at_once); });
    }
    editor_.Edit(candidate.replica, [&] {
      for (HostProgress* host : HostsOf(candidate)) {
        host->Enter(Phase::kDraining, now_);
        host->batch = batch.value_or(host->batch);
      }
    });
    return true;
  }

  // A replica that has failed on the new stack goes back even if it is the last that serves.
  bool MustGoBack(const Demand& demand) const {
    return demand.failed || schedule_.goal != Schedule::Goal::kRollBack;
  }

  bool AdmitRollback(const Candidate& candidate) {
    return (MustGoBack(candidate.demand) ? FitsBudgets(candidate) : HasRoom(candidate)) &&
           TryBeginTurn(candidate);
  }

  // Canaries go one kind at a time, so a playbook that is bad for every kind costs only the first.
  bool AdmitCanary(const Candidate& candidate) {
    const auto joins_running = [&](const std::string& kind) {
      const size_t running = CountOf(counts_.running_canaries_by_kind, kind);
      return running > 0 &&
             CountOf(counts_.passed_canaries_by_kind, kind) + running < schedule_.canaries;
    };
    const bool may_run = counts_.running_canaries.empty() ||
                         std::ranges::all_of(candidate.demand.kinds, joins_running);
    if (!next_canary_.empty() || !may_run) return DeferForCanary(candidate);
    if (!HasRoom(candidate)) return false;
    if (IsWaveUnderWay() ? DeferForWave(candidate) : TryBeginTurn(candidate, Batch::Canary())) {
      return true;
    }
    next_canary_ = HostsOf(candidate)[0]->name;
    return false;
  }

  bool AdmitToWave(const Candidate& candidate) {
    // A change to the records alone waits for no canary or wave.
    if (candidate.demand.kinds.empty()) return HasRoom(candidate) && TryBeginTurn(candidate);
    if (!counts_.running_canaries.empty() || !next_canary_.empty())
      return DeferForCanary(candidate);
    const uint32_t wave = LatestWave();
    const bool needs_new_wave =
        wave == 0 || (schedule_.wave_size != 0 &&
                      counts_.wave_sizes.at(wave) + candidate.demand.hosts > schedule_.wave_size);
    if (needs_new_wave && IsWaveUnderWay()) return DeferForWave(candidate);
    if (!HasRoom(candidate)) return false;
    // No host overtakes one that is only slow, so that the order is the one that the plan showed.
    if (!next_in_wave_.empty()) {
      return Defer(candidate, WaitReason::kSlot, [&] { return next_in_wave_ + " is ahead of it"; });
    }
    if (TryBeginTurn(candidate, Batch::Wave(needs_new_wave ? wave + 1 : wave))) {
      admitted_to_wave_ = true;
      return true;
    }
    next_in_wave_ = HostsOf(candidate)[0]->name;
    return false;
  }

  ScheduleEditor& editor_;
  const Schedule& schedule_ = editor_.schedule();
  const Census& census_ = editor_.census();
  const Census::Counts& counts_ = census_.counts();
  size_t explanations_left_;
  const int64_t now_;

  bool lacked_room_ = false;
  // Hosts that did not fit, by the index of the budget that is full.
  std::map<size_t, Replica> over_budget_;
  bool admitted_to_wave_ = false;
  // A host that has been chosen as the next canary, or is next in its wave, but cannot go yet.
  std::string next_canary_;
  std::string next_in_wave_;
};

}  // namespace

bool Admit(ScheduleEditor& editor, size_t explained, int64_t now) {
  return Admission(editor, explained, now).Run();
}

}  // namespace gpuform::controller
