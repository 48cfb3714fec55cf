#include "agent/resources/systemd_reload.h"

#include "agent/host/log.h"
#include "agent/host/systemd_reload.h"
#include "agent/resources/instance_restarts.h"
#include "agent/resources/resource.h"
#include "agent/resources/units.h"

namespace gpuform::agent {
namespace {

Status ReloadAfterUndo(const StepContext& /*context*/, const stored::SystemdReload& /*reload*/) {
  Status reloaded = ReloadSystemdKeepingGpus();
  if (IdOf(reloaded) != FindingId::kServiceReload) return reloaded;
  // The files are back, so a later reload completes the undo. The doctor asks for one.
  LogWarning("systemd was not reloaded: " + MessageOf(reloaded));
  return OkStatus();
}

constexpr StepDefinition<stored::SystemdReload> kReloadStep = {
    .name = kReloadStepName,
    .order = StepOrder::kRefresh,
    .take = [](const StepContext&,
               const stored::SystemdReload&) { return ReloadSystemdKeepingGpus(); },
    .undo = ReloadAfterUndo};

Status AddReloadStep(NodePlan& plan) {
  if (ReloadsSystemd(plan)) plan.steps.push_back(kReloadStep.With({}));
  return OkStatus();
}

}  // namespace

// A file of variables needs no reload, since systemd reads it at each start.
bool ReloadsSystemd(const NodePlan& plan) {
  return Any(plan.state.services, [&](const ServiceState& service) {
    return Any(plan.path_steps, [&](const stored::Step& step) {
      return IsUnitDefinition(plan.layout(), service.spec.unit(), step.path());
    });
  });
}

Status CheckPlannedReload(const NodePlan& plan) {
  if (!ReloadsSystemd(plan)) return OkStatus();
  Strings stopped;
  Strings waiting;
  for (const ServiceState& service : plan.state.services) {
    const std::string& unit = service.spec.unit();
    if (!plan.Interrupts(unit)) continue;
    for (const facts::Container& container : service.subject.containers())
      (RestartsInTurn(plan, unit) ? waiting : stopped).push_back(container.id());
  }
  return CheckReloadIsSafeBesides(stopped, waiting);
}

Resource SystemdReloadResource() {
  return {.add_steps = AddReloadStep, .step = kReloadStep.Kind()};
}

}  // namespace gpuform::agent
