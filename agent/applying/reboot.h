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
// Turns `undone`, the result of Undo, into the change's outcome. If the undo needs a reboot, the
// journal is stored to wait for that, with `failure`, the report of the change so far. An error
// means that the undo has failed.
StatusOr<v1::Report::Outcome> ConcludeUndo(Store& store, const Layout& layout,
                                           stored::Journal journal, const Status& undone,
                                           const v1::Report& failure,
                                           const ProgressCallback& progress);

// The report, with the outcome REBOOTING.
v1::Report AsRebooting(v1::Report report);
// The report of a change that did not reach its own end, with why that is as far as can be told.
v1::Report InterruptedReport(const Layout& layout, const stored::Journal& journal);

}  // namespace gpuform::agent
