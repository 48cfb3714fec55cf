#include "agent/resources/restart_step.h"

#include "agent/doctor/doctor.h"
#include "agent/doctor/readiness.h"
#include "agent/host/service_control.h"
#include "agent/host/systemd.h"
#include "agent/resources/instance_restarts.h"
#include "agent/resources/service_stop.h"
#include "agent/resources/services.h"
#include "agent/resources/units.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

// Whether a service that has no `ready` is up, by the best test that it allows.
// DescribeReadinessTest in restarts.cc tells the user beforehand which test to expect.
Status TestWithoutRequest(const stored::Restart& restart, std::chrono::seconds deadline) {
  const std::string& unit = restart.service().unit();
  if (!unit.ends_with(".service")) return OkStatus();
  ASSIGN_OR_RETURN(facts::Subject subject, SurveyService(restart.service()));
  if (restart.ignores_named_port()) subject.mutable_running()->clear_silent_port();
  const ServiceReply reply = AskIfReady(subject, {}, deadline);
  const ServingStatus serving = ServingStatusOf(subject, reply);
  if (serving.state != ServingStatus::State::kYes) return Unavailable("{}", serving.why);
  // A health check has answered, or a one-shot job has succeeded, so there is nothing to wait for.
  const bool is_detached = Any(subject.containers(), [](auto& one) { return one.is_detached(); });
  if (reply || (subject.unit().sub_state() == "exited" && !is_detached)) return OkStatus();
  // The engine's client is up before the container is. Only one with a name is sure to be found.
  const bool awaits_container =
      !subject.containers().empty() && !subject.containers(0).name().empty();
  if (awaits_container && subject.unit().port() != 0 && !subject.has_running())
    return Unavailable("its container does not run yet");
  // Ports are counted, since their numbers may change with the stack. A server that had several
  // must open two, since the first may be only the rendezvous of its workers.
  if (!subject.running().has_port() &&
      subject.running().ports_size() < std::min(restart.old_ports_size(), 2)) {
    return Unavailable(
        "it listens on {}, and listened on {} before; if that is meant, give it `ready`",
        Count(subject.running().ports_size(), "port"), restart.old_ports_size());
  }
  // A server may listen before it loads its model.
  if (subject.unit().age_seconds() >= MinimumUptime().count()) return OkStatus();
  return Unavailable("it has not yet been up for {} s", MinimumUptime().count());
}

Status AwaitServing(const stored::Restart& restart, const v1::Service::Request& ready,
                    const ProgressCallback& progress) {
  const auto test = [&](std::chrono::seconds deadline, UnitSecrets& secrets) {
    return ready.url().empty() ? TestWithoutRequest(restart, deadline)
                               : SendServiceRequest(ready, deadline, secrets).status();
  };
  return AwaitService(SecretsOfUnit(restart.service().unit()), ready, test, progress);
}

// systemd does not start a socket whose service runs already.
template <typename Restarts>
std::vector<const stored::Restart*> InStartingOrder(const Restarts& planned) {
  std::vector<const stored::Restart*> restarts;
  for (const stored::Restart& restart : planned) restarts.push_back(&restart);
  std::ranges::stable_partition(
      restarts, [](auto* one) { return one->service().unit().ends_with(".socket"); });
  return restarts;
}

Status StopServices(const StepContext& context, const stored::Restarts& units) {
  for (const stored::Restart& restart : units.restarts()) {
    // Stopping one that is not up yet would cancel its start at boot.
    if (const auto state = QueryUnitState(restart.service().unit()); state.ok() && !state->Runs())
      continue;
    context.progress("stopping " + restart.service().unit());
    RETURN_IF_ERROR(StopServiceAndContainers(restart.service().unit()));
    // systemd would go on listing a unit that ended badly, even once its file is gone.
    Systemctl({"reset-failed", "--", restart.service().unit()}).IgnoreError();
  }
  return OkStatus();
}

// Starts those that ran before the change, and does not wait for them.
Status ResumeServices(const StepContext& /*context*/, const stored::Restarts& units) {
  Status result;
  for (const stored::Restart* restart : InStartingOrder(units.restarts())) {
    const std::string& unit = restart->service().unit();
    if (restart->was_running()) {
      result.Update(StartService(unit));
    } else if (HasCommand(restart->service()) && !Systemctl({"is-enabled", "--", unit}).ok()) {
      // A boot has queued its start, for the link that the undo has just removed.
      Systemctl({"stop", "--no-block", "--", unit}).IgnoreError();
      Systemctl({"reset-failed", "--", unit}).IgnoreError();
    }
  }
  return result;
}

constexpr StepDefinition<stored::Restarts> kRestartStep = {.name = kRestartStepName,
                                                           .order = StepOrder::kStop,
                                                           .take = StopServices,
                                                           .undo = ResumeServices};

}  // namespace

std::vector<std::pair<std::string, std::string>> RunningDependentsOf(const std::string& unit) {
  std::vector<std::pair<std::string, std::string>> running;
  Strings reached = {unit};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const std::string& other : UnitsStoppedWith(reached[i])) {
      if (Contains(reached, other)) continue;
      // systemd passes a stop on through units that do not run.
      reached.push_back(other);
      if (QueryUnitState(other).value_or(UnitState()).Runs())
        running.emplace_back(other, reached[i]);
    }
  }
  return running;
}

StepKind RestartStepKind() { return kRestartStep.Kind(); }

Status AddRestartStep(NodePlan& plan) {
  stored::Restarts units;
  for (const stored::Restart& restart : plan.state.restarts) {
    if (!RestartsInTurn(plan, restart.service().unit())) *units.add_restarts() = restart;
  }
  if (!units.restarts().empty()) plan.steps.push_back(kRestartStep.With(units));
  return OkStatus();
}

std::vector<stored::Restart> RestartsOf(const stored::Journal& journal) {
  stored::Restarts units;
  for (const stored::Action& action : journal.actions()) {
    if (action.kind() == kRestartStepName) units.ParseFromString(action.record());
  }
  return {units.restarts().begin(), units.restarts().end()};
}

std::vector<v1::Check> StartServices(const std::vector<stored::Restart>& restarts,
                                     const ProgressCallback& progress) {
  std::map<const stored::Restart*, Status> started;
  for (const stored::Restart* restart : InStartingOrder(restarts))
    started[restart] = StartService(restart->service().unit());
  for (const stored::Restart& restart : restarts) {
    const v1::Service& service = restart.service();
    progress("starting " + service.unit());
    Status up = started[&restart];
    if (up.ok()) up = AwaitServing(restart, service.ready(), progress);
    if (!up.ok())
      return {MakeCheck(CheckId::kServiceStart, service.unit(), v1::Check::FAIL, MessageOf(up))};
  }
  return {};
}

std::vector<v1::Finding> AwaitResumedServices(const std::vector<stored::Restart>& restarts,
                                              const ProgressCallback& progress) {
  std::vector<v1::Finding> findings;
  for (const stored::Restart& restart : restarts) {
    if (!restart.was_running()) continue;
    const std::string& unit = restart.service().unit();
    progress(Format("starting {} on its old stack", unit));
    const Status up = AwaitServing(restart, restart.old_ready(), progress);
    findings.push_back(
        up.ok() ? MakeFinding(v1::Finding::INFO, FindingId::kServiceRestored, unit,
                              Format("{} is {} again on its old stack", unit,
                                     restart.old_ready().url().empty() ? "running" : "ready"),
                              "", "")
                : MakeFinding(v1::Finding::ERROR, FindingId::kServiceLost, unit,
                              Format("{} did not come back on its old stack", unit), MessageOf(up),
                              "Its files are as they were, so it would not have survived any "
                              "restart. Run `gpuform doctor`."));
  }
  return findings;
}

}  // namespace gpuform::agent
