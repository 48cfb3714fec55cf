// Whether the node allows a change. It judges the steps that were planned, with links resolved, and
// not what the playbook says. The policy is read anew each time, and only if something would
// change.
//
// Undoing an interrupted change is never asked about: the node must always get back to a whole
// stack.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// With or without a policy it refuses a change to gpuform's own files, and one that a user's link
// would steer. It takes out the swaps of caches that are off limits and not there yet.
Status EnforcePolicy(NodePlan& plan);

Status PermitUpload(const Layout& layout);

// For reports that no refusal is in: adds a warning if the policy would refuse every change for
// being broken.
void WarnOfBrokenPolicy(const Layout& layout, v1::Report& report);

}  // namespace gpuform::agent
