// Asks hosts whether they serve, before the scheduler takes one out of service. It asks as few as
// the next decision needs, since each host that does not answer costs a time-out.
#pragma once

#include <functional>

#include "controller/fleet/fleet.h"
#include "controller/rollout/rollout.h"
#include "controller/rollout/scheduler.h"

namespace gpuform::controller {

// Takes an index into Schedule::hosts. It is called from several threads at once, and at most once
// for each host.
using HealthQuery = std::function<Health(size_t)>;

// Whether any decision about `schedule` rests on which hosts are down.
bool DependsOnHealth(const Schedule& schedule);
// Whether `decision`, made from `before`, gives up because of hosts that are out of service.
bool GivesUpOnBudget(const Schedule& before, const Decision& decision);

// Updates the health of the hosts on which the schedule's next decision rests. A budget that counts
// hosts that are down needs them all. A pool needs only the hosts that go next and a replica that
// serves in their place, so a change to one host of a thousand asks two. The `first` poll also asks
// every host that waits for its turn, since those that are down go first.
void PollHealth(Schedule& schedule, bool first, int64_t now, const HealthQuery& query);

// The schedule of a rollout that has not begun, as it would be once its hosts had been staged and
// polled. `rollout` must have been built from `fleet`. `own` is this controller's records.
Schedule ScheduleWithCurrentHealth(const Rollout& rollout, const Fleet& fleet,
                                   const v1::RecordsMark& own);

}  // namespace gpuform::controller
