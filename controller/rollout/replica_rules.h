// The part of the scheduler that looks at one replica: which phase each of its hosts is in, and
// which step it takes. It changes no other host. `now` is in milliseconds since 1970.
#pragma once

#include <set>

#include "controller/rollout/schedule.h"

namespace gpuform::controller {

// What a decision has chosen so far.
struct ChosenSteps {
  std::set<const HostProgress*> started;
  std::set<const HostProgress*> cancelled;
  // When the next probe of a soak is due. 0 if none is.
  int64_t wake_at = 0;
};

// Holds back the hosts that must not go on, queues those that must be rolled back, and moves hosts
// on from a phase that has no work for them.
void UpdatePhases(const Schedule& schedule, const Replica& replica, int64_t now,
                  ChosenSteps& steps);
// Starts the step that each idle host's phase calls for, or notes why it must wait. Staging is left
// to the caller, since all replicas share its slots.
void StartDueSteps(const Schedule& schedule, const Replica& replica, int64_t now,
                   ChosenSteps& steps);
void StartStep(HostProgress& host, Step step, int64_t now, ChosenSteps& steps);

}  // namespace gpuform::controller
