// Whether each service of the stack runs, is ready, and answers its smoke request.
#include "agent/doctor/doctor.h"
#include "agent/doctor/readiness.h"
#include "agent/host/service_control.h"
#include "agent/resources/resource.h"
#include "agent/resources/services.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::seconds kReadyDeadline{30};

v1::Check::Result ResultOf(const ServingStatus& serving, const facts::Subject& subject) {
  using enum ServingStatus::State;
  if (serving.state == kYes) return v1::Check::PASS;
  if (serving.state == kStopped && subject.unit().on_demand()) return v1::Check::SKIPPED;
  return serving.state == kUnknown ? v1::Check::UNKNOWN : v1::Check::FAIL;
}

void CheckOneService(const NodePlan& plan, const v1::Service& spec, Checklist& list) {
  const auto subject = CurrentUnit(plan, spec);
  if (!subject.ok()) {
    list.Add(CheckId::kServiceActive, spec.unit(), v1::Check::UNKNOWN, MessageOf(subject.status()));
    return;
  }
  const bool runs = subject->unit().active_state() == "active";
  const std::optional<ServingStatus> ready =
      runs ? ServingByReadiness(*subject, AskIfReady(*subject, spec, kReadyDeadline))
           : std::nullopt;
  const bool is_ready = ready && ready->state == ServingStatus::State::kYes;
  const ServingStatus run = ServingByUnitState(*subject, is_ready);
  // A repair gives `restart: never` to a service that it finds stopped, and leaves it so.
  const bool is_left_stopped = run.state == ServingStatus::State::kStopped &&
                               plan.stack().from_repair() && spec.never_restart();
  if (is_left_stopped) return;
  list.Add(CheckId::kServiceActive, spec.unit(), ResultOf(run, *subject), run.why);
  if (ready) list.Add(CheckId::kServiceReady, spec.unit(), ResultOf(*ready, *subject), ready->why);
  if (!runs || (ready && !is_ready) || !spec.has_smoke()) return;
  // The smoke request costs the server real work, so its pass holds for the whole run of the unit.
  list.probes.push_back(
      {.id = CheckId::kServiceSmoke,
       .subject = spec.unit(),
       .fingerprint = subject->unit().invocation() + spec.smoke().SerializeAsString(),
       .run = [spec] { return SendSmokeRequest(spec, SecretsOfUnit(spec.unit())); }});
}

void CheckServiceHealth(const NodePlan& plan, Checklist& list) {
  for (const ServiceState& service : plan.state.services) {
    if (service.stays) CheckOneService(plan, service.spec, list);
  }
}

}  // namespace

Resource ServiceHealthResource() {
  return {.check = InAnyPhase<CheckServiceHealth>, .phases = {VerifyPhase::kServices}};
}

}  // namespace gpuform::agent
