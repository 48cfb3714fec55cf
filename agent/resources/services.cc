#include "agent/resources/services.h"

#include "agent/doctor/doctor.h"
#include "agent/doctor/readiness.h"
#include "agent/host/service_control.h"
#include "agent/host/systemd.h"
#include "agent/inspect/settings.h"
#include "agent/inspect/unit_file.h"
#include "agent/resources/drop_ins.h"
#include "agent/resources/toolkit.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::seconds kReadyDeadline{30};

// Values may be secrets, so only their places are named.
Strings WrongVariables(const Draft& draft, const v1::Service& spec, const facts::Subject& subject) {
  const Settings& environment = subject.environment();
  Strings faults;
  for (const auto& [name, value] : WantedVariables(draft, spec)) {
    const facts::Setting* setting = FindSetting(environment, name);
    if (const facts::Setting* barrier = FindSetting(subject.unit().cut_off(), name);
        barrier != nullptr && !spec.as_found()) {
      faults.push_back(
          Format("{} cannot reach the server: {} does not pass it on", name, barrier->value()));
    } else if (const facts::Setting* theirs = FindSetting(subject.unit().overruled(), name)) {
      faults.push_back(Format("{} gets another value at {}, where the playbook's beats it", name,
                              theirs->origin()));
    } else if (setting == nullptr) {
      faults.push_back(
          Format("{} is {}", name, spec.as_found() ? "not set" : "unset by a later line"));
    } else if (spec.as_found() && name == "CUDA_HOME" && RealPath(value) &&
               RealPath(value) == RealPath(setting->value())) {
      continue;
    } else if (name != "PATH" && setting->value() != value &&
               !(name.ends_with("_PATH") && StrContains(setting->value(), value))) {
      faults.push_back(Format("{} gets another value at {}, which beats gpuform's drop-in", name,
                              setting->origin()));
    }
  }
  const auto nvcc = FindProgram("nvcc", ValueOf(environment, "PATH"));
  const auto own = spec.toolkit().empty()
                       ? std::nullopt
                       : RealPath(ToolkitPath(draft, spec.toolkit()) + "/bin/nvcc");
  if (own && nvcc.ok() && RealPath(*nvcc) != own)
    faults.push_back(
        Format("{} has {} before the toolkit's", NameAndOrigin(environment, "PATH"), *nvcc));
  return faults;
}

Strings Discrepancies(const Draft& draft, const v1::Service& spec, const facts::Subject& subject) {
  Strings faults = WrongVariables(draft, spec, subject);
  const v1::Python* python = EnvironmentOf(draft.stack, spec);
  if (python != nullptr && subject.opaque().empty() &&
      (subject.python().empty() ||
       RealPath(Parent(Parent(subject.python()))) != RealPath(python->path()))) {
    faults.push_back(Format("it runs {}, and not the interpreter of {}",
                            subject.program().empty() ? "no program" : subject.program(),
                            python->path()));
  }
  return faults;
}

// Whether the unit's own files give it all that the playbook says.
bool NeedsNoDropIn(const Draft& draft, const ServiceDraft& service) {
  const v1::Service& spec = service.spec;
  if (!spec.as_found()) return false;
  if (draft.Owned(DropInOf(draft.layout.etc, spec.unit())) == nullptr)
    return WrongVariables(draft, spec, service.subject).empty();
  // The drop-in is this generation's, or one that a rollback must take away.
  if (draft.next_node.generation() == draft.node.generation()) return false;
  const auto alone = SurveyService(spec, facts::Job::DropIn());
  return alone.ok() && WrongVariables(draft, spec, *alone).empty();
}

v1::Check::Result ResultOf(const ServingStatus& serving, const facts::Subject& subject) {
  using enum ServingStatus::State;
  if (serving.state == kYes) return v1::Check::PASS;
  if (serving.state == kStopped && subject.unit().on_demand()) return v1::Check::SKIPPED;
  return serving.state == kUnknown ? v1::Check::UNKNOWN : v1::Check::FAIL;
}

}  // namespace

StatusOr<facts::Subject> SurveyService(const v1::Service& spec,
                                       const std::optional<facts::Job::DropIn>& drop_in) {
  Strings names;
  for (const v1::Service::Variable& variable : spec.environment()) names.push_back(variable.name());
  return SurveyUnit(spec.unit(), names, drop_in);
}

StatusOr<facts::Subject> UnitNow(const Draft& draft, const v1::Service& spec) {
  const bool as_planned =
      draft.purpose == Draft::Purpose::kVerify || draft.report.changes().empty();
  for (const ServiceDraft& service : draft.services) {
    if (as_planned && service.spec.unit() == spec.unit() && service.subject.has_unit())
      return service.subject;
  }
  return SurveyService(spec);
}

Status PlanServices(Draft& draft) {
  const bool strict = draft.purpose == Draft::Purpose::kApply;
  for (const v1::Service& spec : draft.stack.services()) {
    if (strict && !SystemdIsRunning()) {
      return Refused("`services` needs systemd, and this node does not run it")
          .Id("service.unit")
          .Fix("Leave `services` out for this node.");
    }
    const auto subject = SurveyService(spec);
    // A unit that was masked since is drift, which must not stop a repair of the rest.
    const bool is_left = draft.restores && !subject.ok();
    if (strict && !is_left && !subject.ok()) {
      return Error(subject.status())
          .Id("service.unit")
          .Fix("Install the unit first: gpuform only adds a drop-in to it.");
    }
    if (strict && !is_left && subject->name() != spec.unit()) {
      return Refused("{} is only an alias", spec.unit())
          .Id("service.unit")
          .Fix("Write {}.", subject->name());
    }
    ServiceDraft& service =
        draft.services.emplace_back(ServiceDraft{spec, subject.value_or(facts::Subject())});
    if (!NeedsNoDropIn(draft, service)) AddDropIn(draft, service);
  }
  for (const v1::Service& old : draft.live_stack.services()) {
    if (Any(draft.stack.services(), [&](auto& one) { return one.unit() == old.unit(); })) continue;
    if (const auto subject = SurveyService(old); subject.ok())
      draft.services.push_back({old, *subject, false});
  }
  return OkStatus();
}

void CheckServiceSettings(const Draft& draft, Checklist& list) {
  for (const v1::Service& spec : draft.stack.services()) {
    const auto subject = UnitNow(draft, spec);
    const Strings faults =
        subject.ok() ? Discrepancies(draft, spec, *subject) : Strings{MessageOf(subject.status())};
    if (!faults.empty()) {
      list.Add("service.environment", spec.unit(), v1::Check::FAIL, Join(faults, "\n"));
    } else if (!subject->opaque().empty() && !spec.python().empty()) {
      list.Add("service.environment", spec.unit(), v1::Check::UNKNOWN,
               "its program is not known: " + subject->opaque());
    } else {
      list.Add("service.environment", spec.unit(), v1::Check::PASS,
               Format("its files give it the playbook's variables{}",
                      subject->program().empty() ? "" : ", and it runs " + subject->program()));
    }
  }
}

void CheckServiceHealth(const Draft& draft, Checklist& list) {
  for (const v1::Service& spec : draft.stack.services()) {
    const auto subject = UnitNow(draft, spec);
    if (!subject.ok()) {
      list.Add("service.active", spec.unit(), v1::Check::UNKNOWN, MessageOf(subject.status()));
      continue;
    }
    const bool runs = subject->unit().active_state() == "active";
    const std::optional<ServingStatus> ready =
        runs ? JudgeReadiness(*subject, AskIfReady(*subject, spec, kReadyDeadline)) : std::nullopt;
    const bool is_ready = ready && ready->state == ServingStatus::State::kYes;
    const ServingStatus run = JudgeRun(*subject, is_ready);
    // A repair gives `restart: never` to a service that it finds stopped, and leaves it so.
    if (run.state == ServingStatus::State::kStopped && draft.stack.from_repair() &&
        spec.never_restart())
      continue;
    list.Add("service.active", spec.unit(), ResultOf(run, *subject), run.why);
    if (ready) list.Add("service.ready", spec.unit(), ResultOf(*ready, *subject), ready->why);
    if (!runs || (ready && !is_ready)) continue;
    if (!spec.has_smoke()) continue;
    // It costs the server real work, so it is asked once in each run of the unit.
    Probe& smoke = list.probes.emplace_back(
        Probe{"service.smoke",
              spec.unit(),
              {},
              subject->unit().invocation() + spec.smoke().SerializeAsString()});
    smoke.run = [spec] { return SendSmokeRequest(spec); };
  }
}

}  // namespace gpuform::agent
