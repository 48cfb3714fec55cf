// What a running rollout does when it cannot store its next decision.
#include "controller/records/database_wait.h"
#include "controller/rollout/runner.h"
#include "controller/rollout/steady_time.h"

namespace gpuform::controller {
namespace {

constexpr std::chrono::milliseconds kStoreRetryPause{500};

// Whether the replica could serve if it were returned: no host is between two stacks or on its way
// back, and all have the same one.
bool IsWhole(const Replica& replica) {
  return !AnyHost(replica, [&](const HostProgress& host) {
    return !host.IsIdle() || host.switches.outcome_pending ||
           host.stack == StackState::kRollingBack ||
           host.HasNewStack() != replica[0]->HasNewStack();
  });
}

}  // namespace

bool RolloutRunner::AwaitStore(const Status& error) {
  if (IdOf(error) != FindingId::kRecordsUnreachable) return false;
  const std::chrono::seconds wait = DatabaseWait();
  if (unreachable_since_ == 0) {
    unreachable_since_ = SteadyNow();
    context_.progress.PrintLine(
        Format("warning: {}. No step begins until it answers; waiting for up to {} s.",
               MessageOf(error), wait.count()));
  }
  CollectSteps(kStoreRetryPause);
  return !ApplyInterrupt() && std::chrono::milliseconds(SteadyNow() - unreachable_since_) < wait;
}

// The store still says that they are drained, which is safe: others count them in their budgets,
// and a resume drains them again before it switches them.
void RolloutRunner::ReturnDrainedHosts() {
  for (const Replica& replica : ReplicasOf(schedule_)) {
    if (!IsWhole(replica)) continue;
    for (HostProgress* host : replica) {
      if (host->drain != DrainState::kDrained) continue;
      if (host->phase == Phase::kDraining || host->phase == Phase::kSwitching) {
        host->Requeue(Phase::kQueued, SteadyNow());
      }
      host->step = Step::kReturn;
      const auto index = static_cast<size_t>(host - schedule_.hosts.data());
      HostExecutor::Job job = JobFor(index, *host);
      job.is_unrecorded = true;
      StartStep(index, std::move(job));
    }
  }
}

Status RolloutRunner::WindDown(const Status& error) {
  // A new controller may be seeing to the hosts, and two must not.
  const bool is_replaced = IdOf(error) == FindingId::kRolloutLease;
  for (const size_t index : workers_.Running()) {
    const Step step = schedule_.hosts[index].step;
    // A switch goes on whatever the controller does, and its host is returned once it has ended.
    if (step != Step::kReturn && (step != Step::kSwitch || is_replaced)) workers_.Cancel(index);
  }
  if (!workers_.Running().empty()) {
    context_.progress.PrintLine(Format("{}; waiting for the steps under way", MessageOf(error)));
  }
  do {
    CollectSteps(kStoreRetryPause);
    if (!is_replaced) ReturnDrainedHosts();
  } while (!workers_.Running().empty());
  const Strings drained = HostsWhere(schedule_, &HostProgress::IsDrained);
  if (is_replaced && drained.empty()) return error;
  if (is_replaced) {
    return Error(error).Fix(
        "Unless another controller has gone on with it, {} must still be returned to service. {}",
        JoinSome(drained, 12), FixOf(error));
  }

  // The store may be back by now.
  Pause(schedule_, "its records could not be written", /*hold_hosts=*/false);
  OnAnythingChanged();
  store_.Atomically([&] { return WriteChanges(); }).IgnoreError();
  const Strings unknown = HostsWhere(schedule_, &HostProgress::IsLost);
  std::string outcome = "No further host was begun, and those under way have ended.";
  if (!drained.empty()) outcome += Format(" Still drained: {}.", JoinSome(drained, 12));
  if (!unknown.empty()) outcome += Format(" Not answering: {}.", JoinSome(unknown, 12));
  return Error(error)
      .In(Format("rollout {} has stopped", rollout_.id))
      .Fix("{} {} Then run `gpuform rollout resume {}`.", outcome, FixOf(error), rollout_.id);
}

}  // namespace gpuform::controller
