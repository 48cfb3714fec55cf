#include "controller/rollout/admission.h"

#include <map>
#include <set>

#include "common/format.h"
#include "controller/rollout/pools.h"

namespace gpuform::controller {
namespace {

// Those hosts of a replica that wait for their turn.
struct Candidate {
  Replica turns;
  std::set<std::string_view> kinds;
  bool ready = true;
  bool down = false;
  bool disruptive = false;
  // One of the replica's hosts has failed, whether it waits or not.
  bool failed = false;
};

std::set<std::string_view> KindsOf(const Replica& replica) {
  std::set<std::string_view> kinds;
  for (const Turn* turn : replica) {
    if (!turn->trivial()) kinds.insert(turn->kind());
  }
  return kinds;
}

class Admission {
 public:
  Admission(Schedule& schedule, int64_t now)
      : schedule_(schedule), now_(now), pools_(schedule), out_(schedule.budgets_size()) {}

  void Run(const std::vector<Replica>& replicas) {
    for (const Turn& turn : schedule_.turns()) Tally(turn);
    std::vector<Candidate> canaries;
    std::vector<Candidate> others;
    for (const Replica& replica : replicas) Tally(replica);
    for (const Replica& replica : replicas) {
      if (const Candidate back = Waiting(replica, true); !back.turns.empty()) AdmitBack(back);
      Candidate forward = Waiting(replica, false);
      if (forward.turns.empty()) continue;
      const bool unproven =
          Any(forward.kinds, [&](auto kind) { return proven_[kind] < schedule_.canaries(); });
      (unproven ? canaries : others).push_back(std::move(forward));
    }
    // A host that is down goes first: it costs nothing, and may make room. But a canary tells
    // little unless it restarts.
    std::stable_sort(canaries.begin(), canaries.end(), [](const auto& a, const auto& b) {
      return std::pair(!a.disruptive, !a.down) < std::pair(!b.disruptive, !b.down);
    });
    std::stable_partition(others.begin(), others.end(), [](const auto& one) { return one.down; });
    for (const Candidate& candidate : canaries) AdmitCanary(candidate);
    for (const Candidate& candidate : others) AdmitToWave(candidate);
    for (const auto& [turn, budget] : over_budget_) {
      const rollout::Budget& full = schedule_.budgets(budget);
      const Strings& out = out_[budget];
      Await(*turn, Turn::FOR_BUDGET,
            out.empty() ? Format("{} is {}, less than its replica", full.name(), full.most())
                        : Format("{} is {}, and {} {} out of service", full.name(), full.most(),
                                 JoinSome(out), out.size() == 1 ? "is" : "are"),
            now_);
    }
  }

 private:
  void Tally(const Turn& turn) {
    for (const uint32_t budget : turn.budgets()) {
      if (IsOut(turn, schedule_.budgets(static_cast<int>(budget))))
        out_[budget].push_back(turn.host());
    }
    if (IsMoving(turn) && !turn.lost()) ++moving_;
    if (turn.wave() > wave_) in_wave_ = 0;
    wave_ = std::max(wave_, turn.wave());
    if (turn.wave() == wave_) ++in_wave_;
  }

  void Tally(const Replica& replica) {
    const bool unsettled = Any(replica, [](const Turn* turn) {
      return !IsSettled(*turn) && (!IsWaiting(*turn) || turn->back());
    });
    if (!Any(replica, [](const Turn* turn) { return turn->canary(); })) {
      wave_moves_ |= unsettled && Any(replica, [](auto* turn) { return turn->wave() != 0; }) &&
                     !Any(replica, [](auto* turn) { return turn->lost(); });
    } else if (unsettled) {
      OnTrial(replica);
    } else if (!Any(replica, [](const Turn* turn) { return turn->phase() != Turn::DONE; })) {
      for (const std::string_view kind : KindsOf(replica)) ++proven_[kind];
    }
  }

  void OnTrial(const Replica& canary) {
    for (const std::string_view kind : KindsOf(canary)) ++on_trial_[kind];
    for (const Turn* turn : canary) canaries_.push_back(turn->host());
  }

  Candidate Waiting(const Replica& replica, bool back) const {
    Candidate candidate;
    for (Turn* turn : replica) {
      candidate.ready &= IsIdle(*turn) && turn->phase() != Turn::STAGING &&
                         !(back && turn->phase() == Turn::SWITCHING);
      candidate.failed |= turn->failed();
      if (!IsWaiting(*turn) || turn->back() != back || !MayMove(schedule_, *turn)) continue;
      candidate.turns.push_back(turn);
      candidate.down |= turn->down() || turn->drained();
      candidate.disruptive |= turn->disruptive();
    }
    candidate.kinds = KindsOf(candidate.turns);
    return candidate;
  }

  void Hold(const Candidate& candidate, Turn::Wait wait, const std::string& why) const {
    for (Turn* turn : candidate.turns) {
      if (turn->phase() == Turn::QUEUED) Await(*turn, wait, why, now_);
    }
  }

  // If it does not fit, it is told so.
  bool FitsBudgets(const Candidate& candidate) {
    std::map<int, size_t> extra;
    for (const Turn* turn : candidate.turns) {
      for (const uint32_t index : turn->budgets()) {
        const int budget = static_cast<int>(index);
        if (turn->disruptive() && !IsOut(*turn, schedule_.budgets(budget))) ++extra[budget];
      }
    }
    for (const auto& [index, more] : extra) {
      const rollout::Budget& budget = schedule_.budgets(index);
      const size_t out = out_[index].size();
      if (out + more <= budget.most() || (out == 0 && !budget.counts_down())) continue;
      for (Turn* turn : candidate.turns) {
        if (turn->phase() == Turn::QUEUED) over_budget_.emplace_back(turn, index);
      }
      return false;
    }
    return true;
  }

  // Whether something else serves while it is out. If not, it is told so.
  bool LeavesOneServing(const Candidate& candidate) const {
    const Turn& first = *candidate.turns[0];
    if (!candidate.disruptive || !pools_.IsLastToServe(first)) return true;
    const Strings out = pools_.OthersOutOfService(first);
    Hold(candidate, Turn::FOR_BUDGET,
         Format("{} is the last {} that serves, and {} {} out of service",
                first.replica().empty() ? first.host() : first.replica(),
                first.replica().empty() ? "host" : "replica", JoinSome(out),
                out.size() == 1 ? "is" : "are"));
    return false;
  }

  bool HasRoom(const Candidate& candidate) {
    return FitsBudgets(candidate) && LeavesOneServing(candidate);
  }

  // Returns whether it went. If not, it has been told why.
  bool Go(const Candidate& candidate) {
    if (!candidate.ready) {
      Hold(candidate, Turn::FOR_REPLICA, "the rest of its replica is not ready");
      return false;
    }
    if (moving_ >= schedule_.hosts_at_once()) {
      Hold(candidate, Turn::FOR_SLOT, Format("--parallel is {}", schedule_.hosts_at_once()));
      return false;
    }
    for (Turn* turn : candidate.turns) {
      for (const uint32_t budget : turn->budgets()) {
        if (turn->disruptive() && !IsOut(*turn, schedule_.budgets(static_cast<int>(budget))))
          out_[budget].push_back(turn->host());
      }
      Enter(*turn, Turn::DRAINING, now_);
      ++moving_;
    }
    return true;
  }

  void AdmitBack(const Candidate& candidate) {
    // A replica that has failed on the new stack is not worth keeping in service.
    const bool broken = candidate.failed || schedule_.goal() != Schedule::REVERT;
    if (broken ? FitsBudgets(candidate) : HasRoom(candidate)) Go(candidate);
  }

  void HoldForCanary(const Candidate& candidate) const {
    const std::string names = canaries_.empty() ? next_canary_ : JoinSome(canaries_);
    Hold(candidate, Turn::FOR_CANARY, Format("the canary has not passed: {}", names));
  }

  // One kind at a time, so that a playbook that is bad for all of them costs only the first.
  void AdmitCanary(const Candidate& candidate) {
    const auto is_wanted = [&](std::string_view kind) {
      return on_trial_.contains(kind) && proven_[kind] + on_trial_[kind] < schedule_.canaries();
    };
    const bool joins = std::all_of(candidate.kinds.begin(), candidate.kinds.end(), is_wanted);
    if (!next_canary_.empty() || (!canaries_.empty() && !joins)) return HoldForCanary(candidate);
    if (!HasRoom(candidate)) return;
    if (wave_moves_) Hold(candidate, Turn::FOR_WAVE, Format("wave {} has not ended", wave_));
    if (wave_moves_ || !Go(candidate)) {
      next_canary_ = candidate.turns[0]->host();
      return;
    }
    for (Turn* turn : candidate.turns) turn->set_canary(true);
    OnTrial(candidate.turns);
  }

  void AdmitToWave(const Candidate& candidate) {
    if (candidate.kinds.empty()) {
      if (HasRoom(candidate)) Go(candidate);
      return;
    }
    if (!canaries_.empty() || !next_canary_.empty()) return HoldForCanary(candidate);
    const bool full = wave_ == 0 || (schedule_.wave_size() != 0 &&
                                     in_wave_ + candidate.turns.size() > schedule_.wave_size());
    if (full && wave_moves_) {
      return Hold(candidate, Turn::FOR_WAVE, Format("wave {} has not ended", wave_));
    }
    if (!HasRoom(candidate)) return;
    // No host overtakes one that is only slow, so that the order is the one that was shown.
    if (!ahead_.empty()) return Hold(candidate, Turn::FOR_SLOT, ahead_ + " is ahead of it");
    if (!Go(candidate)) {
      ahead_ = candidate.turns[0]->host();
      return;
    }
    if (full) {
      ++wave_;
      in_wave_ = 0;
    }
    for (Turn* turn : candidate.turns) turn->set_wave(wave_);
    in_wave_ += candidate.turns.size();
    wave_moves_ = true;
  }

  Schedule& schedule_;
  const int64_t now_;
  const Pools pools_;
  // For each budget, the hosts that take up its room.
  std::vector<Strings> out_;
  std::vector<std::pair<Turn*, int>> over_budget_;
  size_t moving_ = 0;

  // Canaries by kind.
  std::map<std::string_view, uint32_t> proven_;
  std::map<std::string_view, uint32_t> on_trial_;
  Strings canaries_;
  // One that has been chosen, but cannot go yet.
  std::string next_canary_;

  uint32_t wave_ = 0;
  size_t in_wave_ = 0;
  bool wave_moves_ = false;
  std::string ahead_;
};

}  // namespace

bool IsOut(const Turn& turn, const rollout::Budget& budget) {
  return (turn.disruptive() && IsMoving(turn)) ||
         (budget.counts_down() && (turn.down() || turn.drained()));
}

void Admit(Schedule& schedule, const std::vector<Replica>& replicas, int64_t now) {
  Admission(schedule, now).Run(replicas);
}

}  // namespace gpuform::controller
