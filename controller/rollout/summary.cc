#include "controller/rollout/summary.h"

#include "controller/rollout/scheduler.h"
#include "controller/rollout/table.h"

namespace gpuform::controller {
namespace {

HostSummary SummarizeHost(const Turn& turn) {
  return {.host = turn.host(),
          .kind = turn.kind(),
          .replica = turn.replica(),
          .canary = turn.canary(),
          .wave = turn.wave(),
          .state = StateOf(turn),
          .since = turn.since(),
          .why = turn.why(),
          .changed = turn.changed(),
          .drained = turn.drained(),
          .down = turn.down()};
}

}  // namespace

RolloutSummary Summarize(const Rollout& rollout, bool live) {
  RolloutSummary summary = {.state = StateOf(rollout.schedule, live),
                            .reason = rollout.schedule.reason()};
  for (const Turn& turn : rollout.schedule.turns()) summary.hosts.push_back(SummarizeHost(turn));
  return summary;
}

std::vector<HostSummary> PredictOrder(const Schedule& schedule) {
  std::vector<int> order;
  const Schedule end = Foresee(schedule, order);
  std::vector<HostSummary> hosts;
  for (const int index : order) hosts.push_back(SummarizeHost(end.turns(index)));
  return hosts;
}

Strings HostsRestartedWithoutDrain(const Rollout& rollout) {
  return HostsWhere(rollout.schedule,
                    [](const Turn& turn) { return turn.disruptive() && !turn.has_drain(); });
}

Strings HostsToRollBack(const Rollout& rollout) {
  return HostsWhere(rollout.schedule, [](const Turn& turn) {
    return (turn.changed() || turn.begun()) && !turn.skipped();
  });
}

bool AbortIsComplete(const Rollout& rollout) {
  const bool reverts = rollout.schedule.goal() == Schedule::REVERT;
  return !rollout.IsOpen() && !Any(rollout.schedule.turns(), [&](const Turn& turn) {
    return turn.changed() && (reverts || (turn.back() && !turn.skipped()));
  });
}

}  // namespace gpuform::controller
