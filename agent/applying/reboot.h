// What a change stores so that it can go on, or be undone, after a reboot. It never reboots by
// itself: the unit of resume.h does, once the change has reported and let go of the node's lock.
#pragma once

#include "agent/resources/node_plan.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// The parts of a plan that are needed once its steps are taken.
stored::Continuation ContinuationOf(const NodePlan& plan);
// A plan that has just those parts again. `records` must be those from before the change.
NodePlan PlanOfContinuation(const Layout& layout, const Records& records,
                            const stored::Journal& journal);

// Stores the journal, which has its continuation, in the phase AWAITING_BOOT.
Status AwaitBoot(Store& store, const Layout& layout, stored::Journal journal);
// The same for an undo that needs a reboot. `failure` is the report of the change so far.
Status AwaitBootToUndo(Store& store, const Layout& layout, stored::Journal journal,
                       const v1::Report& failure);

// The report, with the outcome REBOOTING.
v1::Report AsRebooting(v1::Report report);
// The report of a change that did not reach its own end, with why that is as far as can be told.
v1::Report InterruptedReport(const Layout& layout, const stored::Journal& journal);

}  // namespace gpuform::agent
