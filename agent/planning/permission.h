// Decides whether the node allows a change. It checks the planned steps, with their links resolved,
// rather than what the playbook says. The policy file is read each time that something would
// change.
//
// The undo of an interrupted change is never checked: the node must always be able to return to a
// consistent stack.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Refuses a plan that the node's policy forbids. Even without a policy it refuses a change to
// gpuform's own files, and one that a user's symbolic link would redirect. The swap of a forbidden
// JIT cache that does not exist yet is dropped from the plan, and is no reason to refuse.
Status EnforcePolicy(NodePlan& plan);

// Refuses to store an archive if the policy is read-only or invalid.
Status PermitUpload(const Layout& layout);

// Adds a warning if the policy file is invalid, unless the report says so already.
void WarnOfBrokenPolicy(const Layout& layout, v1::Report& report);

}  // namespace gpuform::agent
