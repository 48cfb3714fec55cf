#include "controller/rollout/scheduler.h"

#include "common/format.h"
#include "controller/rollout/admission.h"
#include "controller/rollout/replica_rules.h"
#include "controller/rollout/transitions.h"

namespace gpuform::controller {
namespace {

// How many waiting replicas a decision tells why they wait.
constexpr size_t kExplained = 16;
// How often a rollout that waits for another one looks whether a budget has room.
constexpr int64_t kOtherRolloutPollMs = 500;

}  // namespace

// One decision.
class Scheduler::Round {
 public:
  Round(Scheduler& scheduler, int64_t now) : scheduler_(scheduler), now_(now) {}

  Decision Run() {
    Decision decision;
    StopIfTooManyFailed();
    Pass();
    if (IsQuiet() && lacks_room_ && scheduler_.others_at_work_) {
      steps_.wake_at = now_ + kOtherRolloutPollMs;
    } else if (IsQuiet()) {
      Admit(editor_, SIZE_MAX, now_);
      decision.gives_up_on_budget = GiveUpWaitingForBudget();
      // Giving up may leave drained hosts to return.
      Pass();
    }
    decision.over = IsQuiet();
    if (decision.over) Conclude();
    decision.wake_at = steps_.wake_at;
    decision.before = editor_.TakeOriginals();
    for (const HostProgress* host : steps_.started)
      decision.start.push_back(census_.IndexOf(*host));
    for (const HostProgress* host : steps_.cancelled) {
      decision.cancel.push_back(census_.IndexOf(*host));
    }
    return decision;
  }

 private:
  using Goal = Schedule::Goal;
  using Mode = Schedule::Mode;

  // No step is running, and no timer is set.
  bool IsQuiet() const { return steps_.wake_at == 0 && census_.counts().busy == 0; }

  void Stop(const std::string& reason) {
    schedule_.mode = Mode::kStopped;
    schedule_.reason = reason;
  }

  std::string DescribeFailures() const {
    return Format("the change failed on {}",
                  JoinSome(HostsWhere(schedule_, &HostProgress::IsBlamed)));
  }

  void StopIfTooManyFailed() {
    const Census::Counts& counts = census_.counts();
    const bool too_many =
        !counts.failed_intolerably.empty() || counts.failed.size() > schedule_.max_failures;
    if (schedule_.IsRunning() && too_many) Stop(DescribeFailures());
  }

  // Brings the hosts' phases up to date, admits those whose turn has come, and starts steps. A
  // replica that a pass leaves as it was stays so until something happens to it, so it is not
  // looked at again.
  void Pass() {
    if (schedule_.mode != scheduler_.counted_mode_) scheduler_.OnAnythingChanged();
    const size_t explained = std::exchange(scheduler_.explains_all_, false) ? SIZE_MAX : kExplained;
    std::set<size_t> due = std::exchange(scheduler_.due_, {});
    due.merge(editor_.TakeChangedReplicas());
    for (const size_t replica : due) {
      editor_.Edit(replica,
                   [&] { UpdatePhases(schedule_, census_.MoversOf(replica), now_, steps_); });
    }
    lacks_room_ = Admit(editor_, explained, now_);
    due.insert(editor_.changed_replicas().begin(), editor_.changed_replicas().end());
    for (const size_t replica : due) editor_.Edit(replica, [&] { StartStepsOf(replica); });
    StartStaging(explained);
  }

  void StartStepsOf(size_t replica) {
    StartDueSteps(schedule_, census_.MoversOf(replica), now_, steps_);
    for (const size_t index : census_.HostsOf(replica)) {
      HostProgress& host = schedule_.hosts[index];
      // A bystander may have inherited a drain from an earlier rollout.
      if (host.IsBystander()) StartDueSteps(schedule_, {&host}, now_, steps_);
      // Time alone moves a soak on.
      if (host.phase == Phase::kSoaking) scheduler_.due_.insert(replica);
    }
  }

  void StartStaging(size_t explained) {
    const Census::Counts& counts = census_.counts();
    while (!counts.unstaged.empty() && counts.staging < schedule_.hosts_at_once) {
      HostProgress& host = schedule_.hosts[counts.unstaged.begin()->second];
      editor_.Edit(counts.unstaged.begin()->first,
                   [&] { StartStep(host, Step::kStage, now_, steps_); });
    }
    const std::string why = Format("--parallel is {}", schedule_.hosts_at_once);
    for (const auto& [replica, index] : counts.unstaged) {
      if (explained-- == 0) return;
      editor_.Explain(schedule_.hosts[index], WaitReason::kSlot, why, now_);
    }
  }

  // No step is running that could free a budget, so a host that waits for one would wait for ever.
  // Returns whether there was one.
  bool GiveUpWaitingForBudget() {
    bool gave_up = false;
    for (HostProgress& host : schedule_.hosts) {
      if (host.wait != WaitReason::kBudget) continue;
      gave_up = true;
      if (schedule_.goal == Goal::kAbort) {
        editor_.Edit(census_.ReplicaIndexOf(census_.IndexOf(host)), [&] {
          host.Enter(Phase::kFailed, now_, "it could not be rolled back: " + host.why);
        });
      } else if (schedule_.IsRunning()) {
        Stop(host.why);
      }
    }
    return gave_up;
  }

  // Ends the rollout, or stops it if the user has something to decide. A failure that left no host
  // changed or drained needs no decision.
  void Conclude() {
    if (schedule_.IsOver()) return;
    const bool failed =
        AnyHost(schedule_, [&](const auto& host) { return FailsGoal(schedule_, host); });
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

  Scheduler& scheduler_;
  Schedule& schedule_ = scheduler_.schedule_;
  ScheduleEditor& editor_ = scheduler_.editor_;
  const Census& census_ = editor_.census();
  const int64_t now_;
  ChosenSteps steps_;
  // A budget or a pool has held a host back.
  bool lacks_room_ = false;
};

Scheduler::Scheduler(Schedule& schedule)
    : schedule_(schedule), editor_(schedule), counted_mode_(schedule.mode) {
  for (size_t replica = 0; replica < editor_.census().replica_count(); ++replica) {
    due_.insert(replica);
  }
}

void Scheduler::OnHostChanged(size_t index) {
  editor_.Recount(editor_.census().ReplicaIndexOf(index));
}

void Scheduler::OnAnythingChanged() {
  for (size_t replica = 0; replica < editor_.census().replica_count(); ++replica) {
    editor_.Recount(replica);
  }
  counted_mode_ = schedule_.mode;
  explains_all_ = true;
}

void Scheduler::SetHealth(size_t index, Health health) {
  if (std::exchange(schedule_.hosts[index].health, health) != health) OnHostChanged(index);
}

Decision Scheduler::Decide(int64_t now) {
  due_.merge(editor_.TakeChangedReplicas());
  checkpoint_ = {schedule_.mode, schedule_.reason, due_, explains_all_};
  return Round(*this, now).Run();
}

void Scheduler::Undo(const Decision& decision) {
  schedule_.mode = checkpoint_.mode;
  schedule_.reason = checkpoint_.reason;
  for (const auto& [index, host] : decision.before) schedule_.hosts[index] = host;
  for (const auto& [index, host] : decision.before) OnHostChanged(index);
  due_.merge(checkpoint_.due);
  explains_all_ |= checkpoint_.explains_all;
  if (schedule_.mode != counted_mode_) OnAnythingChanged();
}

Schedule WithWaitsExplained(Schedule schedule) {
  if (!schedule.IsRunning()) return schedule;
  Schedule next = schedule;
  Scheduler scheduler(next);
  scheduler.set_others_at_work(true);
  for (const auto& [index, before] : scheduler.Decide(0).before) {
    const HostProgress& explained = next.hosts[index];
    if (!before.IsWaiting() || explained.phase != before.phase || !explained.IsIdle()) continue;
    schedule.hosts[index].wait = explained.wait;
    schedule.hosts[index].why = explained.why;
  }
  return schedule;
}

Prediction Predict(Schedule schedule) {
  // With no soak, nothing depends on the time.
  constexpr int64_t kAnyTime = 1;
  schedule.soak_seconds = 0;
  Scheduler scheduler(schedule);
  std::vector<size_t> order;
  for (bool over = false; !over;) {
    const Decision decision = scheduler.Decide(kAnyTime);
    over = decision.over;
    for (const size_t index : decision.start) {
      const bool switches = schedule.hosts[index].step == Step::kSwitch;
      if (switches) order.push_back(index);
      EndStep(schedule, index, {.switched = switches}, kAnyTime);
      scheduler.OnHostChanged(index);
    }
  }
  return {std::move(schedule), std::move(order)};
}

}  // namespace gpuform::controller
