#include "agent/resources/drop_ins.h"

#include "agent/host/entry.h"
#include "agent/inspect/unit_file.h"
#include "agent/resources/toolkit.h"
#include "agent/resources/units.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

std::string EscapeWithBackslash(const std::string& text, std::string_view special) {
  std::string escaped;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

// The PATH of the unit that the service will have, without gpuform's drop-in. Empty means
// systemd's default.
std::string OwnPathOf(const NodePlan& plan, const ServiceState& service) {
  const std::string& unit = service.spec.unit();
  if (HasCommand(service.spec)) return "";
  if (GivesUpUnit(plan, unit)) return ReplacedUnitOf(plan, unit).value_or(ReplacedUnit()).own_path;
  return service.subject.unit().own_path();
}

// The variables that follow from the service's toolkit and environment. They hold no secret.
Variables StackVariables(const NodePlan& plan, const ServiceState& service) {
  const v1::Service& spec = service.spec;
  Variables wanted = WantedVariables(plan, spec);
  Variables variables;
  Strings path;
  if (!spec.toolkit().empty()) {
    variables["CUDA_HOME"] = wanted["CUDA_HOME"];
    path.push_back(ToolkitPath(plan, spec.toolkit()) + "/bin");
  }
  if (const v1::Python* python = EnvironmentOf(plan.stack(), spec))
    path.push_back(python->path() + "/bin");
  if (HasCommand(spec) && spec.toolkit().empty() && !plan.stack().default_toolkit().empty())
    path.push_back(plan.layout().DefaultToolkit() + "/bin");
  if (path.empty()) return variables;
  // systemd cannot add to a variable, so the unit's own folders are repeated.
  const std::string own = wanted.contains("PATH") ? wanted["PATH"] : OwnPathOf(plan, service);
  for (const std::string& folder : Split(own.empty() ? kSystemPath : own, ":"))
    AddOnce(path, folder);
  variables["PATH"] = Join(path, ":");
  return variables;
}

Variables AllVariables(const NodePlan& plan, const ServiceState& service) {
  Variables variables = StackVariables(plan, service);
  variables.merge(WantedVariables(plan, service.spec));
  return variables;
}

std::string DropInText(const Variables& variables) {
  std::string text = Format("{}[Service]\n", kServiceFileHeading);
  for (const auto& [name, value] : variables)
    text += Format("Environment={}\n", QuoteForUnit(name + "=" + value));
  return text;
}

std::string VariablesFileText(const Variables& variables) {
  std::string text = kServiceFileHeading;
  for (const auto& [name, value] : variables)
    text += Format("{}=\"{}\"\n", name, EscapeWithBackslash(value, "\"\\`$"));
  return text;
}

}  // namespace

const v1::Python* EnvironmentOf(const v1::Stack& stack, const v1::Service& spec) {
  const auto python = std::ranges::find(stack.python(), spec.python(), &v1::Python::name);
  return python == stack.python().end() ? nullptr : &*python;
}

Variables WantedVariables(const NodePlan& plan, const v1::Service& spec) {
  Variables variables;
  if (!spec.toolkit().empty()) variables["CUDA_HOME"] = ToolkitPath(plan, spec.toolkit());
  for (const v1::Service::Variable& variable : spec.environment())
    variables[variable.name()] = variable.value();
  return variables;
}

facts::Job::DropIn PlannedDropIn(const NodePlan& plan, const ServiceState& service) {
  facts::Job::DropIn drop_in;
  if (!service.stays) return drop_in;
  for (const auto& [name, value] : AllVariables(plan, service))
    Set(*drop_in.mutable_variables(), name, value, "");
  return drop_in;
}

void AddDropIn(NodePlan& plan, ServiceState& service) {
  const std::string& unit = service.spec.unit();
  const Variables all = AllVariables(plan, service);
  if (all.empty()) return;
  const std::string drop_in = DropInOf(plan.layout().etc, unit);
  const std::string file = VariablesFileOf(plan.layout().etc, unit);
  DesiredPaths& desired = plan.desired_paths.emplace_back(
      DesiredPaths{.resource = kServiceResource,
                   .what = "the drop-in of " + unit,
                   .summary = Format("set {} for {}", Join(KeysOf(all)), unit),
                   .check = CheckId::kServiceDropin,
                   .subject = unit});
  if (!IsFolder(Parent(drop_in)) || plan.snapshot().Owned(Parent(drop_in)) != nullptr)
    desired.entries.emplace_back(Parent(drop_in), FolderEntry());

  // The PATH of a unit that cannot be read, such as a masked one, is unknown, so its files stay as
  // they were written.
  if (!service.subject.has_unit() && plan.snapshot().Owned(drop_in) != nullptr &&
      !plan.intent().IsRollback() && !HasCommand(service.spec) && !GivesUpUnit(plan, unit)) {
    for (const std::string& path : {file, drop_in}) {
      if (const stored::Owned* owned = plan.snapshot().Owned(path))
        desired.entries.emplace_back(path, owned->entry());
    }
    return;
  }
  const Variables public_variables = StackVariables(plan, service);
  Variables private_variables = all;
  std::erase_if(private_variables, [&](auto& one) { return public_variables.contains(one.first); });
  // Release 0.1.0 wrote every variable into the drop-in. Such a node still passes its checks, and
  // the next change moves the variables.
  const stored::Entry all_in_one = FileEntry(DropInText(all));
  const bool is_old_form =
      plan.snapshot().Owned(drop_in) != nullptr && plan.snapshot().Owned(file) == nullptr;
  if (private_variables.empty() || (is_old_form && plan.intent().OnlyObserves())) {
    desired.entries.emplace_back(drop_in, all_in_one);
    if (private_variables.empty()) return;
    plan.AddFinding(v1::Finding::WARNING, FindingId::kServiceExposed, unit,
                    Format("every user of the node can read the variables of {}", unit),
                    "Apply the playbook again: that hides them, and restarts nothing. Then replace "
                    "any secret among them.");
    return;
  }
  if (is_old_form && SameEntry(ReadEntry(drop_in).value_or(stored::Entry()), all_in_one)) {
    service.only_migrates = desired.is_migration = true;
    desired.summary = Format("move the variables of {} to a file that only root can read", unit);
  }
  desired.entries.emplace_back(file, FileEntry(VariablesFileText(private_variables), 0600));
  // systemd takes the file's name for a shell pattern, and a unit's name may have backslashes. The
  // file is optional, so that the unit still starts after an undo that could not reload systemd.
  desired.entries.emplace_back(
      drop_in, FileEntry(Format("{}EnvironmentFile=-{}\n", DropInText(public_variables),
                                EscapeWithBackslash(file, "\\"))));
}

}  // namespace gpuform::agent
