// Takes a request that changes the node from the call to the transaction, and logs how it ended.
//
// An apply locks the node, plans again, and compares the plan with the one that the user agreed to.
// It then installs any OS packages (package_phases.h), runs the transaction (transaction.h), and
// removes any retired packages. A repair and a rollback take the same path.
#pragma once

#include "agent/resources/node_plan.h"
#include "agent/state/change_log.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// Carries out an apply, a repair, a rollback or a gc. It takes the node's lock, plans again, and
// refuses unless that is the plan whose token the request has.
v1::Report ApplyRequest(const Layout& layout, const v1::ApplyRequest& request,
                        const Caller& caller);

// Builds the request's trees ahead of its turn in a rollout, and changes nothing live.
v1::Report StageRequest(const Layout& layout, const v1::ApplyRequest& request,
                        const Caller& caller);

// Carries out `plan`, which was made for `request` under the node's lock that the caller still
// holds. `records` are reloaded afterwards. An error means that the change did not begin; any
// other failure is in the report.
StatusOr<v1::Report> ApplyPlan(Records& records, NodePlan plan, const v1::ApplyRequest& request,
                               const Caller& caller);

// The next two are for a change that has gone on after a reboot.

// Removes the packages of the toolkits that the committed change has retired.
Status RemovePackagesAfterResume(Store& store, const Layout& layout, const std::string& actor,
                                 const ProgressCallback& progress, v1::Report& report);

// Tidies up, and tells the log and the next caller how the change `last` has ended. `records` are
// those from before the change, and are then read again.
void ConcludeChange(Store& store, const Layout& layout, const ChangeLog& log, bool is_unheard,
                    v1::LastChange last, Records& records, v1::Report& report);

}  // namespace gpuform::agent
