// Carries out the plan of a `gpuform gc`.
#pragma once

#include "agent/applying/gc_plan.h"

namespace gpuform::agent {

// Refuses a gc that the node's policy does not allow.
Status EnforcePolicyOnGc(const Layout& layout, const GcPlan& gc);

// Takes what is to go out of the records first, and deletes it afterwards. If it is cut short in
// between, recovery finishes the work. The caller holds the node's lock.
Status RunGc(Store& store, const Layout& layout, const Records& records, const GcPlan& gc);

}  // namespace gpuform::agent
