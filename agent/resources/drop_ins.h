// The two files through which a service gets its toolkit, its environment and its variables: a
// systemd drop-in with CUDA_HOME and PATH, and a file that only root can read with the playbook's
// other variables, which may be secrets.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

using Variables = std::map<std::string, std::string>;

// The service's Python environment. Null if it has none.
const v1::Python* EnvironmentOf(const v1::Stack& stack, const v1::Service& spec);
// The variables that the playbook gives the service, without the PATH that follows from its toolkit
// and environment.
Variables WantedVariables(const NodePlan& plan, const v1::Service& spec);
// The variables that its two files will set. Empty for a service that leaves the stack.
facts::Job::DropIn PlannedDropIn(const NodePlan& plan, const ServiceState& service);

// Adds those files to the plan's desired paths, if the service has any variables.
void AddDropIn(NodePlan& plan, ServiceState& service);

}  // namespace gpuform::agent
