// Whether the containers of each service would start again. gpuform changes nothing of them.
#include "agent/diagnose/container_faults.h"
#include "agent/resources/resource.h"
#include "agent/resources/services.h"

namespace gpuform::agent {
namespace {

void CheckContainers(const NodePlan& plan, Checklist& list) {
  FindingSet all;
  for (const ServiceState& service : plan.state.services) {
    // A unit that this change has rewritten may only now start a container.
    if (!service.stays || (service.subject.opaque().empty() && service.spec.command().empty()))
      continue;
    const facts::Subject unit = CurrentUnit(plan, service.spec).value_or(facts::Subject());
    for (const facts::Container& container : unit.containers()) {
      FindingSet findings;
      FindContainerFaults(unit, container, {}, plan.snapshot().gpus, /*is_managed=*/true, findings);
      all.Merge(findings.report());
    }
  }
  list.settled.insert(list.settled.end(), all.report().checks().begin(),
                      all.report().checks().end());
}

}  // namespace

Resource ContainersResource() {
  return {.check = InAnyPhase<CheckContainers>, .phases = {VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
