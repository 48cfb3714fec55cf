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

// A host cannot be asked during a step or its turn, so its last answer stands.
inline bool CanBeAsked(const HostProgress& host) { return host.IsIdle() && !host.IsMoving(); }

// Whether one of its budgets counts the hosts that are down, and so needs the health of them all.
bool CountsDownHosts(const Schedule& schedule);
// Whether any decision about `schedule` rests on which hosts are down.
bool DependsOnHealth(const Schedule& schedule);
// Those that a budget counts, and those that wait for their turn, since one that is down goes
// first.
std::set<size_t> HostsToAskFirst(const Schedule& schedule);

// Updates the health of `hosts`, and then of those on which a pool rests the next decision: the
// hosts that go next, and a replica that serves in their place. So a change to one host of a
// thousand asks two. Returns the hosts that were asked, which leaves out those that are in a step
// or in their turn.
std::set<size_t> PollHealth(Scheduler& scheduler, const std::set<size_t>& hosts, int64_t now,
                            const HealthQuery& query);

// The schedule of a rollout that has not begun, as it would be once its hosts had been staged and
// polled. `rollout` must have been built from `fleet`. `own` is this controller's records.
Schedule ScheduleWithCurrentHealth(const Rollout& rollout, const Fleet& fleet,
                                   const v1::RecordsMark& own);

}  // namespace gpuform::controller
