#include "controller/rollout/events.h"

namespace gpuform::controller {
namespace {

// Ten checks in a soak, within these bounds.
constexpr int64_t kMinProbeGap = 1000;
constexpr int64_t kMaxProbeGap = 30000;

void Blame(Turn& turn) {
  turn.set_failed(true);
  turn.set_excused(false);
}

void Fail(Turn& turn, const StepResult& result, int64_t now) {
  Blame(turn);
  if (result.verdict != StepResult::kLost) return Enter(turn, Turn::FAILED, now, result.why);
  turn.set_lost(true);
  SetDown(turn, true);
  Await(turn, Turn::FOR_USER, result.why, now);
}

void ScheduleProbe(const Schedule& schedule, Turn& turn, int64_t now) {
  const int64_t gap =
      std::clamp(int64_t{schedule.soak_seconds()} * 100, kMinProbeGap, kMaxProbeGap);
  turn.set_probe_at(std::min(now + gap, turn.soak_until()));
}

void BeginSoak(const Schedule& schedule, Turn& turn, int64_t now) {
  Enter(turn, Turn::SOAKING, now);
  turn.set_soak_until(now + int64_t{schedule.soak_seconds()} * 1000);
  ScheduleProbe(schedule, turn, now);
}

void EndSwitch(Turn& turn, const StepResult& result, int64_t now) {
  if (!result.untouched) turn.set_suspect(true);
  if (result.verdict == StepResult::kLost) return Fail(turn, result, now);
  turn.set_begun(false);
  if (result.switched) turn.set_changed(!turn.back());
  if (result.verdict != StepResult::kDone) return Fail(turn, result, now);
  SetDown(turn, result.down.value_or(false));
  // Someone else has drained it, so it does not go back into service.
  turn.set_unknown(turn.has_drain() && turn.disruptive() && !turn.drained());
  // The node has verified itself. That is done again only before it is given work.
  turn.set_suspect(turn.drained());
  Enter(turn, Turn::RETURNING, now);
}

void EndReturn(const Schedule& schedule, Turn& turn, const StepResult& result, int64_t now) {
  const bool returned = result.verdict == StepResult::kDone;
  turn.set_kept(!returned);
  if (returned) {
    turn.set_drained(false);
    turn.set_suspect(false);
  }
  if (turn.phase() != Turn::RETURNING) return;
  if (returned) return BackInService(schedule, turn, now);
  Blame(turn);
  Enter(turn, Turn::FAILED, now, result.why);
}

void EndProbe(const Schedule& schedule, Turn& turn, const StepResult& result, int64_t now) {
  if (result.verdict == StepResult::kLost) return Fail(turn, result, now);
  if (result.verdict == StepResult::kFailed) {
    Blame(turn);
    turn.set_back(true);
    return Enter(turn, Turn::QUEUED, now);
  }
  if (turn.probe_at() >= turn.soak_until()) return Enter(turn, Turn::DONE, now);
  ScheduleProbe(schedule, turn, now);
}

void Retry(Turn& turn, int64_t now) {
  turn.set_back(false);
  if (!turn.changed()) return Requeue(turn, Turn::STAGING, now);
  // It has the new stack, so it is not restarted again.
  turn.set_suspect(true);
  Enter(turn, Turn::RETURNING, now);
}

}  // namespace

void BackInService(const Schedule& schedule, Turn& turn, int64_t now) {
  if (turn.back()) {
    Enter(turn, turn.failed() ? Turn::FAILED : Turn::LEFT, now,
          turn.failed()                         ? "it failed, and was rolled back"
          : schedule.goal() == Schedule::REVERT ? "it was rolled back with the whole rollout"
                                                : "it was rolled back with its replica");
  } else if (turn.canary() && schedule.soak_seconds() > 0) {
    BeginSoak(schedule, turn, now);
  } else {
    Enter(turn, Turn::DONE, now);
  }
}

void EndStep(Schedule& schedule, int index, const StepResult& result, int64_t now) {
  Turn& turn = *schedule.mutable_turns(index);
  const Turn::Step step = turn.step();
  const bool done = result.verdict == StepResult::kDone;
  turn.set_step(Turn::IDLE);
  if (result.down) SetDown(turn, *result.down);
  if (result.not_drained) turn.set_drained(false);
  if (result.verdict == StepResult::kCancelled) return turn.set_begun(false);
  switch (step) {
    case Turn::STAGE:
      // A refusal here has cost nothing, like one of the plan, so the others go on.
      return Enter(turn, done ? Turn::QUEUED : Turn::LEFT, now, result.why);
    case Turn::DRAIN:
      return done ? Enter(turn, Turn::SWITCHING, now) : Fail(turn, result, now);
    case Turn::SWITCH:
      return EndSwitch(turn, result, now);
    case Turn::RETURN:
      return EndReturn(schedule, turn, result, now);
    default:
      return EndProbe(schedule, turn, result, now);
  }
}

void Revive(Schedule& schedule) {
  for (Turn& turn : *schedule.mutable_turns()) {
    turn.set_step(Turn::IDLE);
    if (turn.begun()) turn.set_suspect(true);
  }
}

void Pause(Schedule& schedule, const std::string& reason, bool holds) {
  if (schedule.mode() >= Schedule::ENDED) return;
  schedule.set_holds(holds || (schedule.holds() && schedule.mode() == Schedule::PAUSED));
  // A failure is the better reason.
  if (schedule.mode() == Schedule::STOPPED && !holds) return;
  schedule.set_mode(Schedule::PAUSED);
  schedule.set_reason(reason);
}

void Skip(Turn& turn, const std::string& why, int64_t now) {
  turn.set_skipped(true);
  turn.set_excused(true);
  turn.set_lost(false);
  if (turn.phase() != Turn::DONE && turn.phase() != Turn::BYSTANDER) {
    Enter(turn, Turn::LEFT, now, why);
  }
}

Status SkipHosts(Schedule& schedule, const Strings& patterns, bool also_failed,
                 const std::string& why, int64_t now) {
  for (const std::string& pattern : patterns) {
    const auto matches = [&](const Turn& turn) { return GlobMatches(pattern, turn.host()); };
    if (!Any(schedule.turns(), matches)) {
      return Invalid("no host of the rollout matches '{}'", pattern)
          .Fix("{}", Suggest(pattern, HostsWhere(schedule, [](const Turn&) { return true; })));
    }
    for (Turn& turn : *schedule.mutable_turns()) {
      if (matches(turn)) Skip(turn, why, now);
    }
  }
  for (Turn& turn : *schedule.mutable_turns()) {
    if (also_failed && turn.failed() && !turn.skipped()) Skip(turn, why, now);
  }
  return OkStatus();
}

void Resume(Schedule& schedule, int64_t now) {
  schedule.set_mode(Schedule::RUNNING);
  schedule.set_holds(false);
  if (schedule.goal() == Schedule::FORWARD) schedule.clear_reason();
  for (Turn& turn : *schedule.mutable_turns()) turn.set_kept(false);
  for (const Replica& replica : ReplicasOf(schedule)) {
    const bool skipped = Any(replica, [](const Turn* turn) { return turn->skipped(); });
    for (Turn* turn : replica) {
      const bool was_lost = turn->lost();
      turn->set_lost(false);
      if (turn->skipped()) continue;
      if (schedule.goal() != Schedule::FORWARD) {
        // Going back is tried again.
        turn->set_excused(true);
        if (turn->phase() == Turn::FAILED && turn->changed()) turn->set_back(false);
      } else if (HasDropped(*turn) && !skipped) {
        turn->set_failed(false);
        Retry(*turn, now);
      } else if (was_lost && !turn->back()) {
        turn->set_failed(false);
      } else if (skipped || was_lost) {
        turn->set_excused(true);
      }
      // What happened while no one watched does not count.
      if (turn->phase() == Turn::SOAKING) BeginSoak(schedule, *turn, now);
    }
  }
}

void Abort(Schedule& schedule, bool roll_back, const std::string& reason, int64_t now) {
  const bool was_reverting = schedule.goal() == Schedule::REVERT;
  schedule.set_goal(roll_back ? Schedule::REVERT : Schedule::ABORT);
  schedule.set_mode(Schedule::RUNNING);
  schedule.set_reason(reason);
  schedule.set_holds(false);
  for (Turn& turn : *schedule.mutable_turns()) {
    turn.set_excused(true);
    turn.set_lost(false);
    turn.set_kept(false);
    if (!IsIdle(turn) || !turn.changed()) continue;
    if (roll_back && turn.phase() == Turn::FAILED) turn.set_back(false);
    if (!roll_back && was_reverting && turn.phase() == Turn::QUEUED) {
      turn.set_back(false);
      Enter(turn, turn.failed() ? Turn::FAILED : Turn::DONE, now);
    }
  }
}

}  // namespace gpuform::controller
