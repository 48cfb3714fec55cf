#include "controller/rollout/scheduler.h"

#include <set>

#include "common/format.h"
#include "controller/rollout/admission.h"
#include "controller/rollout/events.h"

namespace gpuform::controller {
namespace {

bool IsBlamed(const Turn& turn) { return turn.failed() && !turn.excused(); }

// It has not been switched, and can still be held back.
bool IsUncommitted(const Turn& turn) {
  return turn.phase() >= Turn::STAGING && turn.phase() <= Turn::SWITCHING && !turn.begun();
}

class Scheduler {
 public:
  Scheduler(Schedule& schedule, int64_t now)
      : schedule_(schedule), now_(now), replicas_(ReplicasOf(schedule)) {}

  void Run(Decision& decision) {
    StopForFailures();
    Pass();
    if (IsQuiet()) {
      // Giving up may leave hosts to return.
      GiveUp();
      Pass();
    }
    decision.over = IsQuiet();
    if (decision.over) Conclude();
    decision.wake_at = wake_at_;
    for (int i = 0; i < schedule_.turns_size(); ++i) {
      if (started_.contains(&schedule_.turns(i))) decision.start.push_back(i);
      if (unwanted_.contains(&schedule_.turns(i))) decision.cancel.push_back(i);
    }
  }

 private:
  bool IsRunning() const { return schedule_.mode() == Schedule::RUNNING; }
  bool IsQuiet() const {
    return wake_at_ == 0 && !Any(schedule_.turns(), [](auto& turn) { return !IsIdle(turn); });
  }

  void Stop(const std::string& reason) {
    schedule_.set_mode(Schedule::STOPPED);
    schedule_.set_reason(reason);
  }

  std::string Blame() const {
    return Format("the change failed on {}", JoinSome(HostsWhere(schedule_, IsBlamed)));
  }

  void StopForFailures() {
    if (!IsRunning() || schedule_.goal() == Schedule::ABORT) return;
    const bool forward = schedule_.goal() == Schedule::FORWARD;
    size_t failures = 0;
    for (const Replica& replica : replicas_) {
      if (!Any(replica, [&](auto* turn) { return IsBlamed(*turn) && (forward || turn->back()); }))
        continue;
      const bool canary = Any(replica, [](auto* turn) { return turn->canary(); });
      if (!forward || canary || ++failures > schedule_.max_failures()) return Stop(Blame());
    }
  }

  void Pass() {
    for (const Replica& replica : replicas_) {
      HoldBack(replica);
      TurnBack(replica);
      Settle(replica);
    }
    Admit(schedule_, replicas_, now_);
    staging_ = HostsWhere(schedule_, [](auto& turn) { return turn.step() == Turn::STAGE; }).size();
    for (const Replica& replica : replicas_) Work(replica);
    for (Turn& turn : *schedule_.mutable_turns()) {
      if (turn.phase() == Turn::BYSTANDER) Work({&turn});
    }
  }

  // Keeps hosts from a switch that is no longer wanted, or that their replica cannot make whole.
  void HoldBack(const Replica& replica) {
    for (Turn* turn : replica) {
      if (turn->lost() && schedule_.goal() == Schedule::ABORT) {
        turn->set_lost(false);
        turn->set_kept(true);
        Enter(*turn, Turn::FAILED, now_, turn->why());
      }
    }
    for (Turn* turn : replica) {
      if (!IsUncommitted(*turn)) continue;
      const auto gone = std::find_if(replica.begin(), replica.end(), [&](const Turn* mate) {
        return turn->back() ? HasDropped(*mate) && mate->back() && mate->changed()
                            : HasDropped(*mate) || mate->back();
      });
      // A pause has sent the others back in line, and has ended before this one's step did.
      const bool ahead = IsMoving(*turn) && !turn->back() &&
                         Any(replica, [](const Turn* mate) { return IsWaiting(*mate); });
      if (gone == replica.end() && !ahead && MayMove(schedule_, *turn)) continue;
      if (!IsIdle(*turn)) {
        if (turn->step() != Turn::RETURN) unwanted_.insert(turn);
      } else if (gone != replica.end()) {
        Enter(*turn, turn->back() ? Turn::FAILED : Turn::LEFT, now_,
              Format("it moves only together with {}", (*gone)->host()));
      } else if (!turn->back() && schedule_.goal() != Schedule::FORWARD) {
        Enter(*turn, Turn::LEFT, now_, "the rollout was aborted");
      } else {
        if (!IsWaiting(*turn)) Requeue(*turn, Turn::QUEUED, now_);
        Await(*turn, Turn::FOR_USER,
              schedule_.mode() == Schedule::PAUSED ? "the rollout is paused"
                                                   : "the rollout has stopped",
              now_);
      }
    }
  }

  // A replica is never left half new.
  void TurnBack(const Replica& replica) const {
    if (Any(replica, [](auto* turn) { return turn->phase() == Turn::SWITCHING; })) return;
    const bool broken =
        schedule_.undoes() && Any(replica, [](const Turn* turn) {
          return turn->attempts() > 0 && (turn->back() || (HasDropped(*turn) && !turn->changed()));
        });
    if (!broken && schedule_.goal() != Schedule::REVERT) return;
    for (Turn* turn : replica) {
      if (!turn->changed() || turn->back() || turn->skipped() || !IsIdle(*turn)) continue;
      turn->set_back(true);
      turn->set_lost(false);
      Enter(*turn, Turn::QUEUED, now_);
      if (!MayMove(schedule_, *turn)) Await(*turn, Turn::FOR_USER, schedule_.reason(), now_);
    }
  }

  // Whether some of it is about to be switched, so that none of it can serve yet.
  bool IsInFlux(const Replica& replica) const {
    return Any(replica, [&](const Turn* turn) {
      return turn->phase() == Turn::DRAINING || turn->phase() == Turn::SWITCHING ||
             (turn->phase() == Turn::QUEUED && turn->back() && MayMove(schedule_, *turn));
    });
  }

  // Passes the phases that have nothing to do.
  void Settle(const Replica& replica) const {
    for (Turn* turn : replica) {
      if (!IsIdle(*turn)) continue;
      if (turn->phase() == Turn::RETURNING && !turn->drained() && !turn->suspect() &&
          !IsInFlux(replica)) {
        BackInService(schedule_, *turn, now_);
      }
      if (turn->phase() == Turn::SOAKING && schedule_.goal() == Schedule::ABORT) {
        Enter(*turn, Turn::DONE, now_);
      }
    }
  }

  void Start(Turn& turn, Turn::Step step) {
    turn.set_step(step);
    if (turn.wait() != Turn::NOTHING && step != Turn::PROBE) Enter(turn, turn.phase(), now_);
    started_.insert(&turn);
  }

  void Work(const Replica& replica) {
    for (Turn* turn : replica) {
      if (!IsIdle(*turn) || turn->lost()) continue;
      if (IsMoving(*turn)) {
        Move(*turn, replica);
      } else if (turn->phase() == Turn::SOAKING) {
        Soak(*turn);
      } else if (IsWaiting(*turn) && MayMove(schedule_, *turn)) {
        if (turn->phase() == Turn::STAGING) Stage(*turn);
      } else if (turn->drained() && !turn->kept() && !IsInFlux(replica)) {
        Start(*turn, Turn::RETURN);
      }
    }
  }

  void Stage(Turn& turn) {
    if (staging_ >= schedule_.hosts_at_once()) {
      return Await(turn, Turn::FOR_SLOT, Format("--parallel is {}", schedule_.hosts_at_once()),
                   now_);
    }
    ++staging_;
    Start(turn, Turn::STAGE);
  }

  void Move(Turn& turn, const Replica& replica) {
    if (turn.phase() == Turn::DRAINING) {
      turn.set_drained(turn.drained() || (turn.has_drain() && turn.disruptive()));
      turn.set_kept(false);
      return Start(turn, Turn::DRAIN);
    }
    if (turn.phase() == Turn::RETURNING) {
      if (!IsInFlux(replica)) return Start(turn, Turn::RETURN);
      return Await(turn, Turn::FOR_REPLICA, "the rest of its replica has not switched", now_);
    }
    if (!turn.begun()) {
      if (Any(replica, [](auto* mate) { return mate->phase() == Turn::DRAINING; })) {
        return Await(turn, Turn::FOR_REPLICA, "the rest of its replica is not drained", now_);
      }
      turn.set_begun(true);
      turn.set_attempts(turn.attempts() + 1);
    }
    Start(turn, Turn::SWITCH);
  }

  void Soak(Turn& turn) {
    if (!IsRunning()) return Await(turn, Turn::FOR_USER, "its soak starts anew on resuming", now_);
    Await(turn, Turn::FOR_SOAK,
          Format("its checks must pass until {}", Timestamp(turn.soak_until() / 1000)), now_);
    if (now_ < turn.probe_at()) {
      wake_at_ = wake_at_ == 0 ? turn.probe_at() : std::min(wake_at_, turn.probe_at());
      return;
    }
    turn.set_probe_at(now_);
    Start(turn, Turn::PROBE);
  }

  // Nothing runs, so whatever still waits would wait for ever.
  void GiveUp() {
    for (Turn& turn : *schedule_.mutable_turns()) {
      if (turn.wait() != Turn::FOR_BUDGET) continue;
      if (schedule_.goal() == Schedule::ABORT) {
        Enter(turn, Turn::FAILED, now_, "it could not be rolled back: " + turn.why());
      } else if (IsRunning()) {
        Stop(turn.why());
      }
    }
  }

  void Conclude() {
    if (schedule_.mode() >= Schedule::ENDED) return;
    const auto& turns = schedule_.turns();
    const bool blamed = Any(turns, [&](const Turn& turn) {
      return IsBlamed(turn) && (schedule_.goal() == Schedule::FORWARD ||
                                (schedule_.goal() == Schedule::REVERT && turn.back()));
    });
    const bool open = Any(turns, [](const Turn& turn) { return !IsSettled(turn); });
    const bool traces = Any(turns, [](auto& turn) { return turn.changed() || turn.drained(); });
    if (open || (blamed && traces)) {
      if (IsRunning()) Stop(Blame());
      return;
    }
    schedule_.set_mode(Schedule::ENDED);
    if (schedule_.goal() == Schedule::FORWARD) schedule_.set_reason(blamed ? Blame() : "");
  }

  Schedule& schedule_;
  const int64_t now_;
  const std::vector<Replica> replicas_;
  std::set<const Turn*> started_;
  std::set<const Turn*> unwanted_;
  size_t staging_ = 0;
  int64_t wake_at_ = 0;
};

}  // namespace

Decision Decide(Schedule schedule, int64_t now) {
  Decision decision = {.next = std::move(schedule)};
  Scheduler(decision.next, now).Run(decision);
  return decision;
}

Schedule Foresee(Schedule schedule, std::vector<int>& order) {
  schedule.set_soak_seconds(0);
  for (bool over = false; !over;) {
    Decision decision = Decide(std::move(schedule), 1);
    schedule = std::move(decision.next);
    over = decision.over;
    for (const int index : decision.start) {
      const bool switches = schedule.turns(index).step() == Turn::SWITCH;
      if (switches) order.push_back(index);
      EndStep(schedule, index, {.switched = switches}, 1);
    }
  }
  return schedule;
}

}  // namespace gpuform::controller
