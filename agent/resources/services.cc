#include "agent/resources/services.h"

#include "agent/doctor/doctor.h"
#include "agent/host/entry.h"
#include "agent/host/service_control.h"
#include "agent/host/systemd.h"
#include "agent/inspect/settings.h"
#include "agent/inspect/unit_file.h"
#include "agent/resources/toolkit.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform {
namespace {

using Variables = std::map<std::string, std::string>;

std::string Quote(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    quoted += c == '%'                     ? "%%"
              : c == '"' || c == '\\'      ? Format("\\{}", c)
              : byte < ' ' || byte == 0x7f ? Format("\\x{:02x}", byte)
                                           : std::string(1, c);
  }
  return quoted + "\"";
}

const v1::Python* EnvironmentOf(const Draft& draft, const v1::Service& spec) {
  for (const v1::Python& python : draft.stack.python()) {
    if (python.name() == spec.python()) return &python;
  }
  return nullptr;
}

// All but PATH, unless the playbook gives that too.
Variables Wanted(const Draft& draft, const v1::Service& spec) {
  Variables variables;
  if (!spec.toolkit().empty()) variables["CUDA_HOME"] = ToolkitPath(draft, spec.toolkit());
  for (const v1::Service::Variable& variable : spec.environment())
    variables[variable.name()] = variable.value();
  return variables;
}

std::string DropIn(const Draft& draft, const ServiceDraft& service) {
  Variables variables = Wanted(draft, service.spec);
  Strings path;
  if (!service.spec.toolkit().empty())
    path.push_back(ToolkitPath(draft, service.spec.toolkit()) + "/bin");
  if (const v1::Python* python = EnvironmentOf(draft, service.spec))
    path.push_back(python->path() + "/bin");
  if (!path.empty()) {
    // systemd cannot add to a variable, so the unit's own folders are repeated.
    const std::string own =
        variables.contains("PATH") ? variables["PATH"] : service.subject.unit().own_path();
    for (const std::string& folder : Split(own.empty() ? kSystemPath : own, ":"))
      AddOnce(path, folder);
    variables["PATH"] = Join(path, ":");
  }
  std::string text = "# Written by gpuform. Change the playbook, not this file.\n[Service]\n";
  for (const auto& [name, value] : variables)
    text += Format("Environment={}\n", Quote(name + "=" + value));
  return text;
}

// Values may be secrets, so only their places are named.
Strings WrongVariables(const Draft& draft, const v1::Service& spec, const facts::Subject& subject) {
  const Settings& environment = subject.environment();
  Strings faults;
  for (const auto& [name, value] : Wanted(draft, spec)) {
    const facts::Setting* setting = FindSetting(environment, name);
    if (setting == nullptr) {
      faults.push_back(
          Format("{} is {}", name, spec.as_found() ? "not set" : "unset by a later line"));
    } else if (spec.as_found() && name == "CUDA_HOME" && RealPath(value) &&
               RealPath(value) == RealPath(setting->value())) {
      continue;
    } else if (name != "PATH" && setting->value() != value &&
               !(name.ends_with("_PATH") && Mentions(setting->value(), value))) {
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
  const v1::Python* python = EnvironmentOf(draft, spec);
  if (python != nullptr && subject.opaque().empty() &&
      (subject.python().empty() ||
       RealPath(Parent(Parent(subject.python()))) != RealPath(python->path()))) {
    faults.push_back(Format("it runs {}, and not the interpreter of {}",
                            subject.program().empty() ? "no program" : subject.program(),
                            python->path()));
  }
  return faults;
}

StatusOr<facts::Subject> SurveyService(const v1::Service& spec) {
  Strings names;
  for (const v1::Service::Variable& variable : spec.environment()) names.push_back(variable.name());
  return SurveyUnit(spec.unit(), names);
}

}  // namespace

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
    if (strict && !subject.ok()) {
      return Error(subject.status())
          .Id("service.unit")
          .Fix("Install the unit first: gpuform only adds a drop-in to it.");
    }
    if (strict && subject->name() != spec.unit()) {
      return Refused("{} is only an alias", spec.unit())
          .Id("service.unit")
          .Fix("Write {}.", subject->name());
    }
    const ServiceDraft& service =
        draft.services.emplace_back(ServiceDraft{spec, subject.value_or(facts::Subject())});
    const std::string file = DropInOf(draft.layout.etc, spec.unit());
    Goal goal = {.resource = "service",
                 .what = "the drop-in of " + spec.unit(),
                 .check = "service.dropin",
                 .subject = spec.unit()};
    Strings names = KeysOf(Wanted(draft, spec));
    if (!spec.toolkit().empty() || !spec.python().empty()) AddOnce(names, "PATH");
    if (names.empty()) continue;
    if (spec.as_found() && draft.Owned(file) == nullptr &&
        WrongVariables(draft, spec, service.subject).empty()) {
      continue;
    }
    goal.summary = Format("set {} for {}", Join(names), spec.unit());
    if (!IsFolder(Parent(file)) || draft.Owned(Parent(file)) != nullptr)
      goal.entries.emplace_back(Parent(file), FolderEntry());
    goal.entries.emplace_back(file, FileEntry(DropIn(draft, service)));
    draft.goals.push_back(goal);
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
    const auto state = AskUnitState(spec.unit());
    const bool runs = state.ok() && state->active == "active";
    const bool rests = state.ok() && state->active == "inactive";
    // A repair leaves a stopped service stopped.
    if (rests && draft.stack.from_repair()) continue;
    list.Add("service.active", spec.unit(),
             !state.ok() ? v1::Check::UNKNOWN
             : runs      ? v1::Check::PASS
             : rests     ? v1::Check::UNKNOWN
                         : v1::Check::FAIL,
             !state.ok() ? MessageOf(state.status())
             : runs      ? "systemd has it running"
             : rests     ? "it is stopped, so it cannot be asked"
                         : Format("it is {} ({})", state->active, state->result));
    if (!runs) continue;
    if (spec.has_ready()) {
      UnitSecrets secrets(spec.unit());
      secrets.AddRequest(spec.smoke());
      const auto answer = AskService(spec.ready(), std::chrono::seconds(30), secrets);
      list.Add("service.ready", spec.unit(), answer.ok() ? v1::Check::PASS : v1::Check::FAIL,
               answer.ok() ? *answer : MessageOf(answer.status()));
      if (!answer.ok()) continue;
    }
    if (!spec.has_smoke()) continue;
    // It costs the server real work, so it is asked once in each run of the unit.
    Probe& smoke = list.probes.emplace_back(Probe{
        "service.smoke", spec.unit(), {}, state->invocation + spec.smoke().SerializeAsString()});
    smoke.run = [spec] { return SendSmokeRequest(spec); };
  }
}

}  // namespace gpuform
