#include "agent/resources/services.h"

#include "agent/doctor/doctor.h"
#include "agent/host/systemd.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/settings.h"
#include "agent/inspect/unit_file.h"
#include "agent/resources/drop_ins.h"
#include "agent/resources/resource.h"
#include "agent/resources/toolkit.h"
#include "agent/resources/units.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

// Why the unit does not get `value` for the variable `name`, or "" if it does. A value may be a
// secret, so only the place where it is set is named.
std::string VariableFault(const v1::Service& spec, const facts::Subject& subject,
                          const std::string& name, const std::string& value) {
  const facts::Setting* barrier = FindSetting(subject.unit().cut_off(), name);
  if (barrier != nullptr && !spec.as_found())
    return Format("{} cannot reach the server: {} does not pass it on", name, barrier->value());
  if (const facts::Setting* theirs = FindSetting(subject.unit().overruled(), name)) {
    return Format("{} gets another value at {}, but the playbook's value overrides it", name,
                  theirs->origin());
  }
  const facts::Setting* setting = FindSetting(subject.environment(), name);
  if (setting == nullptr)
    return Format("{} is {}", name, spec.as_found() ? "not set" : "unset by a later line");
  const bool is_same_toolkit = spec.as_found() && name == "CUDA_HOME" && RealPath(value) &&
                               RealPath(value) == RealPath(setting->value());
  // A script may add to a search path. For PATH itself, only which nvcc comes first matters.
  const bool is_in_search_path =
      name == "PATH" || (name.ends_with("_PATH") && StrContains(setting->value(), value));
  if (setting->value() == value || is_same_toolkit || is_in_search_path) return "";
  return Format("{} gets another value at {}, which beats gpuform's drop-in", name,
                setting->origin());
}

Strings WrongVariables(const NodePlan& plan, const v1::Service& spec,
                       const facts::Subject& subject) {
  const Settings& environment = subject.environment();
  Strings faults;
  for (const auto& [name, value] : WantedVariables(plan, spec)) {
    if (const std::string fault = VariableFault(spec, subject, name, value); !fault.empty())
      faults.push_back(fault);
  }
  const auto nvcc = FindProgram("nvcc", ValueOf(environment, "PATH"));
  const auto own = spec.toolkit().empty()
                       ? std::nullopt
                       : RealPath(ToolkitPath(plan, spec.toolkit()) + "/bin/nvcc");
  if (own && nvcc.ok() && RealPath(*nvcc) != own)
    faults.push_back(
        Format("{} has {} before the toolkit's", NameAndOrigin(environment, "PATH"), *nvcc));
  return faults;
}

// The wrong variables, and a wrong interpreter.
Strings SettingFaults(const NodePlan& plan, const v1::Service& spec,
                      const facts::Subject& subject) {
  Strings faults = WrongVariables(plan, spec, subject);
  const v1::Python* python = EnvironmentOf(plan.stack(), spec);
  // A `command` may name a compiled program that a wheel has installed.
  const bool runs_installed_program = python != nullptr && HasCommand(spec) &&
                                      subject.python().empty() &&
                                      IsWithin(subject.program(), python->path());
  if (python != nullptr && subject.opaque().empty() && !runs_installed_program &&
      (subject.python().empty() ||
       RealPath(Parent(Parent(subject.python()))) != RealPath(python->path()))) {
    faults.push_back(Format("it runs {}, and not the interpreter of {}",
                            subject.program().empty() ? "no program" : subject.program(),
                            python->path()));
  }
  return faults;
}

// Whether the unit's own files give it all that the playbook says.
bool NeedsNoDropIn(const NodePlan& plan, const ServiceState& service) {
  const v1::Service& spec = service.spec;
  if (!spec.as_found()) return false;
  if (GivesUpUnit(plan, spec.unit()))
    return !ReplacedUnitOf(plan, spec.unit()).value_or(ReplacedUnit()).had_drop_in;
  if (plan.snapshot().Owned(DropInOf(plan.layout().etc, spec.unit())) == nullptr)
    return WrongVariables(plan, spec, service.subject).empty();
  // The unit has a drop-in. Within one generation it stays. For another, it goes if the unit can do
  // without it.
  if (plan.next_node.generation() == plan.snapshot().node.generation()) return false;
  const auto alone = SurveyService(spec, facts::Job::DropIn());
  return alone.ok() && WrongVariables(plan, spec, *alone).empty();
}

// Refuses a unit that gpuform could not write, or give a drop-in.
Status RequireUnit(const NodePlan& plan, const v1::Service& spec,
                   const StatusOr<facts::Subject>& subject) {
  const std::string& unit = spec.unit();
  if (subject.ok() && subject->name() != unit) {
    return Refused("{} is an alias of another unit", unit)
        .Id(FindingId::kServiceUnit)
        .Fix("Write {}.", subject->name());
  }
  if (HasCommand(spec)) {
    const std::string file = subject.ok() ? subject->unit().file() : "";
    if (!GlobMatches("/run/systemd/transient/*", file) && !StrContains(file, "/generator.early/"))
      return OkStatus();
    return Refused("systemd would go on reading {} from {}", unit, file)
        .Id(FindingId::kServiceUnit)
        .Fix("Stop that unit, or give the service another name.");
  }
  if (GivesUpUnit(plan, unit)) {
    if (HasOperatorsUnit(plan, unit)) return OkStatus();
    return Refused("gpuform wrote {}, and without `command` there is no such unit", unit)
        .Id(FindingId::kServiceUnit)
        .Fix(
            "Keep `command`, or first write a unit of your own over {}, without gpuform's "
            "first line. To remove the service, take out its whole entry.",
            OwnUnitFileOf(plan.layout(), unit));
  }
  // A unit that has been masked since the apply is drift, which must not stop a repair of the rest.
  if (subject.ok() || plan.intent().Restores()) return OkStatus();
  return Error(subject.status())
      .Id(FindingId::kServiceUnit)
      .Fix("Give the service a `command` and a `user`, or install its unit first.");
}

void AddService(NodePlan& plan, const v1::Service& spec, const StatusOr<facts::Subject>& subject) {
  ServiceState& service =
      plan.state.services.emplace_back(ServiceState{spec, subject.value_or(facts::Subject())});
  if (!NeedsNoDropIn(plan, service)) AddDropIn(plan, service);
  if (HasCommand(spec)) AddOwnUnit(plan, service);
}

Status ObserveServices(NodePlan& plan) {
  for (const v1::Service& spec : plan.stack().services())
    AddService(plan, spec, SurveyService(spec));
  return OkStatus();
}

// Asks for the units and the drop-ins, and notes the services that leave the stack.
Status PlanServices(NodePlan& plan) {
  const bool may_refuse = !plan.intent().IsRollback();
  if (may_refuse && !plan.stack().services().empty() && !SystemdIsRunning()) {
    return Refused("`services` needs systemd, and this node does not run it")
        .Id(FindingId::kServiceUnit)
        .Fix("Leave `services` out for this node.");
  }
  if (!plan.intent().Restores()) plan.Require(RequireAccounts(plan.stack()));
  for (const v1::Service& spec : plan.stack().services()) {
    const auto subject = SurveyService(spec);
    if (may_refuse) plan.Require(RequireUnit(plan, spec, subject));
    AddService(plan, spec, subject);
  }
  for (const v1::Service& old : plan.snapshot().live_stack.services()) {
    if (FindService(plan.stack(), old.unit()) != nullptr) continue;
    // gpuform's own unit must be stopped even if someone has masked or deleted it.
    if (const auto subject = SurveyService(old); subject.ok() || HasCommand(old))
      plan.state.services.push_back({old, subject.value_or(facts::Subject()), false});
  }
  return OkStatus();
}

// Whether each unit really gets what its drop-in sets, and runs its environment's interpreter.
void CheckServiceSettings(const NodePlan& plan, Checklist& list) {
  for (const v1::Service& spec : plan.stack().services()) {
    const auto subject = CurrentUnit(plan, spec);
    const Strings faults =
        subject.ok() ? SettingFaults(plan, spec, *subject) : Strings{MessageOf(subject.status())};
    if (!faults.empty()) {
      list.Add(CheckId::kServiceEnvironment, spec.unit(), v1::Check::FAIL, Join(faults, "\n"));
    } else if (!subject->opaque().empty() && !spec.python().empty()) {
      list.Add(CheckId::kServiceEnvironment, spec.unit(), v1::Check::UNKNOWN,
               "its program is not known: " + subject->opaque());
    } else {
      list.Add(CheckId::kServiceEnvironment, spec.unit(), v1::Check::PASS,
               Format("its files give it the playbook's variables{}",
                      subject->program().empty() ? "" : ", and it runs " + subject->program()));
    }
  }
}

}  // namespace

StatusOr<facts::Subject> SurveyService(const v1::Service& spec,
                                       const std::optional<facts::Job::DropIn>& drop_in) {
  Strings names;
  for (const v1::Service::Variable& variable : spec.environment()) names.push_back(variable.name());
  return SurveyUnit(spec.unit(), names, drop_in);
}

std::string UnitOfJob(const std::vector<ServiceState>& services, uint32_t pid) {
  const std::string mounts = MountNamespaceOf(pid);
  for (const ServiceState& service : services) {
    const bool has_it = Any(service.subject.containers(), [&](const facts::Container& one) {
      return !mounts.empty() && one.mount_namespace() == mounts;
    });
    if (has_it) return service.spec.unit();
  }
  return UnitOfProcess(pid);
}

StatusOr<facts::Subject> CurrentUnit(const NodePlan& plan, const v1::Service& spec) {
  const bool as_planned = plan.intent().OnlyObserves() || plan.summary.changes.empty();
  for (const ServiceState& service : plan.state.services) {
    if (as_planned && service.spec.unit() == spec.unit() && service.subject.has_unit())
      return service.subject;
  }
  return SurveyService(spec);
}

Resource ServicesResource() {
  return {.observe = ObserveServices,
          .plan = PlanServices,
          .plans_alone = true,
          .check = InAnyPhase<CheckServiceSettings>,
          .phases = {VerifyPhase::kRehearsed, VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
