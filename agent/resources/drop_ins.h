// The two files through which a service gets its toolkit, its environment and its variables.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

using Variables = std::map<std::string, std::string>;

// Null if the service has none.
const v1::Python* EnvironmentOf(const v1::Stack& stack, const v1::Service& spec);
// All that the playbook gives it, but for the PATH that follows from its toolkit and environment.
Variables WantedVariables(const NodePlan& plan, const v1::Service& spec);
// What its two files set. Nothing for a service that the plan does not keep.
facts::Job::DropIn PlannedDropIn(const NodePlan& plan, const ServiceState& service);

// Adds the desired for those files, if the service has any variables.
void AddDropIn(NodePlan& plan, ServiceState& service);

}  // namespace gpuform::agent
