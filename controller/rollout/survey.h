// Asks hosts whether they serve, before the scheduler takes one out of service.
#pragma once

#include <functional>

#include "controller/fleet/fleet.h"
#include "controller/rollout/health.h"
#include "controller/rollout/rollout.h"
#include "controller/rollout/scheduler.h"

namespace gpuform::controller {

// Takes a turn's index. It is called from several threads at once, and once at most for each turn.
using AskHealth = std::function<HostHealth(int)>;

// Whether any decision about `schedule` rests on which hosts are down.
bool DependsOnHealth(const Schedule& schedule);
// Whether `decision`, made from `before`, gives up for hosts that are out of service.
bool GivesUpForRoom(const Schedule& before, const Decision& decision);

// Notes in `schedule` the health of the hosts on which its next decision rests. A budget that
// counts hosts that are down needs them all. A pool needs only the hosts that go next and a replica
// that serves in their place, so a change to one host of a thousand asks two. The `first` survey
// also asks every host that waits for its turn, since those that are down go first.
void SurveyHosts(Schedule& schedule, bool first, int64_t now, const AskHealth& ask);

// The schedule of a rollout that has not begun, as it would be once its hosts had been staged and
// surveyed. `rollout` must have been drafted from `fleet`.
Schedule SurveyedSchedule(const Rollout& rollout, const Fleet& fleet);

}  // namespace gpuform::controller
