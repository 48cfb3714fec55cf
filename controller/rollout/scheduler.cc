#include "controller/rollout/scheduler.h"

#include <set>

#include "common/format.h"
#include "controller/rollout/admission.h"
#include "controller/rollout/transitions.h"

namespace gpuform::controller {
namespace {

// The host's switch has not begun, so it can still be held back.
bool IsUncommitted(const HostProgress& host) {
  const bool before_switch =
      host.IsWaiting() || host.phase == Phase::kDraining || host.phase == Phase::kSwitching;
  return before_switch && !host.switches.outcome_pending;
}

// A host of the replica that cannot go where `host` is going, or null.
const HostProgress* FindBlockingMate(const HostProgress& host, const Replica& replica) {
  for (const HostProgress* mate : replica) {
    const bool blocks = host.IsReversed()
                            ? mate->HasDroppedOut() && mate->stack == StackState::kRollingBack
                            : mate->HasDroppedOut() || mate->IsReversed();
    if (blocks) return mate;
  }
  return nullptr;
}

// Makes one decision, by editing a schedule in place.
class Scheduler {
 public:
  Scheduler(Schedule& schedule, int64_t now)
      : schedule_(schedule), now_(now), replicas_(ReplicasOf(schedule)) {}

  void Run(Decision& decision) {
    StopIfTooManyFailed();
    Pass();
    if (IsQuiet()) {
      GiveUpWaitingForBudget();
      // Giving up may leave drained hosts to return.
      Pass();
    }
    decision.over = IsQuiet();
    if (decision.over) Conclude();
    decision.wake_at = wake_at_;
    for (size_t i = 0; i < schedule_.hosts.size(); ++i) {
      if (started_.contains(&schedule_.hosts[i])) decision.start.push_back(i);
      if (cancelled_.contains(&schedule_.hosts[i])) decision.cancel.push_back(i);
    }
  }

 private:
  using Goal = Schedule::Goal;
  using Mode = Schedule::Mode;

  // No step is running, and no timer is set.
  bool IsQuiet() const {
    return wake_at_ == 0 && std::ranges::all_of(schedule_.hosts, &HostProgress::IsIdle);
  }

  // Whether the host has failed at what the rollout is now trying to do.
  bool FailsGoal(const HostProgress& host) const {
    if (schedule_.GoesForward()) return host.IsBlamed();
    return schedule_.goal == Goal::kRollBack && host.IsReversed() && host.IsBlamed();
  }

  void Stop(const std::string& reason) {
    schedule_.mode = Mode::kStopped;
    schedule_.reason = reason;
  }

  std::string DescribeFailures() const {
    return Format("the change failed on {}",
                  JoinSome(HostsWhere(schedule_, &HostProgress::IsBlamed)));
  }

  // max_failures tolerates neither a failed canary nor a failed rollback.
  void StopIfTooManyFailed() {
    if (!schedule_.IsRunning()) return;
    size_t failures = 0;
    for (const Replica& replica : replicas_) {
      if (!AnyHost(replica, [&](const HostProgress& host) { return FailsGoal(host); })) continue;
      const bool tolerable = schedule_.GoesForward() && !AnyHost(replica, &HostProgress::IsCanary);
      if (!tolerable || ++failures > schedule_.max_failures) return Stop(DescribeFailures());
    }
  }

  // Brings every host's phase up to date, admits those whose turn has come, and starts steps.
  void Pass() {
    for (const Replica& replica : replicas_) {
      if (schedule_.goal == Goal::kAbort) AbandonLostHosts(replica);
      for (HostProgress* host : replica) HoldBackIfNeeded(*host, replica);
      QueueRollbacks(replica);
      SkipEmptyPhases(replica);
    }
    Admit(schedule_, replicas_, now_);
    staging_ =
        static_cast<size_t>(std::ranges::count(schedule_.hosts, Step::kStage, &HostProgress::step));
    for (const Replica& replica : replicas_) AdvanceAll(replica);
    // A bystander may have inherited a drain from an earlier rollout.
    for (HostProgress& host : schedule_.hosts) {
      if (host.IsBystander()) AdvanceAll({&host});
    }
  }

  // An abort must end, so it does not wait for hosts that do not answer.
  void AbandonLostHosts(const Replica& replica) const {
    for (HostProgress* host : replica) {
      if (!host->IsLost()) continue;
      host->ClearLostContact();
      if (host->IsDrained()) host->drain = DrainState::kLeftDrained;
      host->Enter(Phase::kFailed, now_, host->why);
    }
  }

  // Keeps a host from a switch that is no longer wanted, or that the rest of its replica would not
  // make with it.
  void HoldBackIfNeeded(HostProgress& host, const Replica& replica) {
    if (!IsUncommitted(host)) return;
    const HostProgress* blocker = FindBlockingMate(host, replica);
    // A pause requeued the rest of its replica, and ended before this host's drain did.
    const bool ahead_of_replica =
        host.IsMoving() && !host.IsReversed() && AnyHost(replica, &HostProgress::IsWaiting);
    if (blocker == nullptr && !ahead_of_replica && MayMove(schedule_, host)) return;

    if (!host.IsIdle()) {
      if (host.step != Step::kReturn) cancelled_.insert(&host);
    } else if (blocker != nullptr) {
      host.Enter(host.IsReversed() ? Phase::kFailed : Phase::kLeftOut, now_,
                 Format("it moves only together with {}", blocker->name));
    } else if (!host.IsReversed() && !schedule_.GoesForward()) {
      host.Enter(Phase::kLeftOut, now_, "the rollout was aborted");
    } else {
      if (!host.IsWaiting()) host.Requeue(Phase::kQueued, now_);
      const bool paused = schedule_.mode == Mode::kPaused;
      host.Await(WaitReason::kUser, paused ? "the rollout is paused" : "the rollout has stopped",
                 now_);
    }
  }

  // Queues the replica's changed hosts for a rollback, if the user has asked for one, or if the
  // replica would otherwise be left with two stacks.
  void QueueRollbacks(const Replica& replica) const {
    if (AnyHost(replica, InPhase(Phase::kSwitching))) return;
    const auto stays_on_old_stack = [](const HostProgress& host) {
      return host.switches.count > 0 &&
             (host.IsReversed() || (host.HasDroppedOut() && !host.HasNewStack()));
    };
    const bool split = schedule_.keeps_replicas_whole && AnyHost(replica, stays_on_old_stack);
    if (!split && schedule_.goal != Goal::kRollBack) return;
    for (HostProgress* host : replica) {
      if (host->stack != StackState::kNew || host->skipped || !host->IsIdle()) continue;
      host->stack = StackState::kRollingBack;
      host->ClearLostContact();
      host->Enter(Phase::kQueued, now_);
      if (!MayMove(schedule_, *host)) host->Await(WaitReason::kUser, schedule_.reason, now_);
    }
  }

  // Whether one of the replica's hosts is about to be switched, so that none can serve yet.
  bool HasSwitchAhead(const Replica& replica) const {
    return AnyHost(replica, [&](const HostProgress& host) {
      const bool about_to_roll_back =
          host.phase == Phase::kQueued && host.IsReversed() && MayMove(schedule_, host);
      return host.phase == Phase::kDraining || host.phase == Phase::kSwitching ||
             about_to_roll_back;
    });
  }

  // Moves hosts on from a phase that has no work for them.
  void SkipEmptyPhases(const Replica& replica) const {
    for (HostProgress* host : replica) {
      if (!host->IsIdle()) continue;
      const bool nothing_to_return = !host->IsDrained() && !host->must_verify;
      if (host->phase == Phase::kReturning && nothing_to_return && !HasSwitchAhead(replica)) {
        BackInService(schedule_, *host, now_);
      }
      if (host->phase == Phase::kSoaking && schedule_.goal == Goal::kAbort) {
        host->Enter(Phase::kDone, now_);
      }
    }
  }

  void AdvanceAll(const Replica& replica) {
    for (HostProgress* host : replica) {
      if (host->IsIdle() && !host->IsLost()) Advance(*host, replica);
    }
  }

  // Starts the step that the idle host's phase calls for, or notes why it must wait.
  void Advance(HostProgress& host, const Replica& replica) {
    switch (host.phase) {
      case Phase::kStaging:
        if (MayMove(schedule_, host)) return StartStaging(host);
        break;
      case Phase::kQueued:
        // Admit has said what it waits for.
        if (MayMove(schedule_, host)) return;
        break;
      case Phase::kDraining:
        return StartDrain(host);
      case Phase::kSwitching:
        return StartSwitch(host, replica);
      case Phase::kReturning:
        if (!HasSwitchAhead(replica)) return Start(host, Step::kReturn);
        return host.Await(WaitReason::kReplica, "the rest of its replica has not switched", now_);
      case Phase::kSoaking:
        return ContinueSoak(host);
      case Phase::kBystander:
      case Phase::kDone:
      case Phase::kFailed:
      case Phase::kLeftOut:
        break;
    }
    // The host is going nowhere for now, so it must not stay drained.
    if (host.drain == DrainState::kDrained && !HasSwitchAhead(replica)) Start(host, Step::kReturn);
  }

  void Start(HostProgress& host, Step step) {
    host.step = step;
    // A probe is part of the wait for the soak's end. Any other step ends the host's wait.
    if (host.wait != WaitReason::kNone && step != Step::kProbe) host.Enter(host.phase, now_);
    started_.insert(&host);
  }

  void StartStaging(HostProgress& host) {
    if (staging_ >= schedule_.hosts_at_once) {
      return host.Await(WaitReason::kSlot, Format("--parallel is {}", schedule_.hosts_at_once),
                        now_);
    }
    ++staging_;
    Start(host, Step::kStage);
  }

  // A host with no drain command has this step too, since it also checks the plan again.
  void StartDrain(HostProgress& host) {
    if (host.NeedsDrain() || host.IsDrained()) host.drain = DrainState::kDrained;
    Start(host, Step::kDrain);
  }

  // A switch whose outcome is pending keeps its number, so that the node can be asked about it.
  void StartSwitch(HostProgress& host, const Replica& replica) {
    if (!host.switches.outcome_pending) {
      if (AnyHost(replica, InPhase(Phase::kDraining))) {
        return host.Await(WaitReason::kReplica, "the rest of its replica is not drained", now_);
      }
      host.switches = {.count = host.switches.count + 1, .outcome_pending = true};
    }
    Start(host, Step::kSwitch);
  }

  void ContinueSoak(HostProgress& host) {
    if (!schedule_.IsRunning()) {
      return host.Await(WaitReason::kUser, "its soak will start again when the rollout is resumed",
                        now_);
    }
    host.Await(WaitReason::kSoak,
               Format("its checks must pass until {}", Timestamp(host.soak.ends_at / 1000)), now_);
    if (now_ < host.soak.probe_at) {
      wake_at_ = wake_at_ == 0 ? host.soak.probe_at : std::min(wake_at_, host.soak.probe_at);
      return;
    }
    host.soak.probe_at = now_;
    Start(host, Step::kProbe);
  }

  // No step is running that could free a budget, so a host that waits for one would wait for ever.
  void GiveUpWaitingForBudget() {
    for (HostProgress& host : schedule_.hosts) {
      if (host.wait != WaitReason::kBudget) continue;
      if (schedule_.goal == Goal::kAbort) {
        host.Enter(Phase::kFailed, now_, "it could not be rolled back: " + host.why);
      } else if (schedule_.IsRunning()) {
        Stop(host.why);
      }
    }
  }

  // Ends the rollout, or stops it if the user has something to decide. A failure that left no host
  // changed or drained needs no decision.
  void Conclude() {
    if (schedule_.IsOver()) return;
    const bool failed = AnyHost(schedule_, [&](const auto& host) { return FailsGoal(host); });
    const bool all_settled = std::ranges::all_of(schedule_.hosts, &HostProgress::IsSettled);
    const bool left_changes = AnyHost(schedule_, &HostProgress::HasNewStack) ||
                              AnyHost(schedule_, &HostProgress::IsDrained);
    if (!all_settled || (failed && left_changes)) {
      if (schedule_.IsRunning()) Stop(DescribeFailures());
      return;
    }
    schedule_.mode = Mode::kEnded;
    if (schedule_.GoesForward()) schedule_.reason = failed ? DescribeFailures() : "";
  }

  Schedule& schedule_;
  const int64_t now_;
  const std::vector<Replica> replicas_;
  std::set<const HostProgress*> started_;
  std::set<const HostProgress*> cancelled_;
  // How many hosts are running the staging step.
  size_t staging_ = 0;
  int64_t wake_at_ = 0;
};

}  // namespace

Decision Decide(Schedule schedule, int64_t now) {
  Decision decision = {.next = std::move(schedule)};
  Scheduler(decision.next, now).Run(decision);
  return decision;
}

Prediction Predict(Schedule schedule) {
  // With no soak, nothing depends on the time.
  constexpr int64_t kAnyTime = 1;
  schedule.soak_seconds = 0;
  std::vector<size_t> order;
  for (bool over = false; !over;) {
    Decision decision = Decide(std::move(schedule), kAnyTime);
    schedule = std::move(decision.next);
    over = decision.over;
    for (const size_t index : decision.start) {
      const bool switches = schedule.hosts[index].step == Step::kSwitch;
      if (switches) order.push_back(index);
      EndStep(schedule, index, {.switched = switches}, kAnyTime);
    }
  }
  return {std::move(schedule), std::move(order)};
}

}  // namespace gpuform::controller
