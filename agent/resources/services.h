// Services: the operator's own units, each with a drop-in of gpuform's.
#pragma once

#include <optional>

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Reads the unit. With `drop_in`, it is read as if that stood in place of gpuform's own.
StatusOr<facts::Subject> SurveyService(const v1::Service& spec,
                                       const std::optional<facts::Job::DropIn>& drop_in = {});

// The unit that a process works for, or "". Unlike UnitOfProcess, it knows the containers of
// `services`, which Docker keeps outside their units' cgroups.
std::string UnitOfJob(const std::vector<ServiceState>& services, uint32_t pid);

// The unit as systemd would start it now. It is read again only if the plan changes something.
StatusOr<facts::Subject> CurrentUnit(const NodePlan& plan, const v1::Service& spec);

}  // namespace gpuform::agent
