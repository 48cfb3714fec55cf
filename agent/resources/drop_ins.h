// The two files through which a service gets its toolkit, its environment and its variables.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

using Variables = std::map<std::string, std::string>;

// Null if the service has none.
const v1::Python* EnvironmentOf(const v1::Stack& stack, const v1::Service& spec);
// All that the playbook gives it, but for the PATH that follows from its toolkit and environment.
Variables WantedVariables(const Draft& draft, const v1::Service& spec);
// What its two files set. Nothing for a service that the draft does not keep.
facts::Job::DropIn PlannedDropIn(const Draft& draft, const ServiceDraft& service);

// Adds the goal for those files, if the service has any variables.
void AddDropIn(Draft& draft, ServiceDraft& service);

}  // namespace gpuform::agent
