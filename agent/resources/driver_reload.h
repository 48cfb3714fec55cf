// Decides whether the driver's modules must be loaded anew, what stands in the way of that, and
// whether it may take a reboot.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Fills in how `change.to` comes to run, and adds the plan's lines for that.
Status PlanDriverReload(NodePlan& plan, stored::DriverSwitch& change);

// Refuses, with the id driver.busy, if a process holds the driver that the change would not stop.
Status CheckDriverHolders(const NodePlan& plan);

}  // namespace gpuform::agent
