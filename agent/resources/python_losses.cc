#include "agent/doctor/doctor.h"
#include "agent/resources/python.h"
#include "common/folder.h"

namespace gpuform::agent {

Status ListLosses(NodePlan& plan, const v1::Python& spec) {
  if (!Exists(spec.path() + "/pyvenv.cfg") && !IsFolder(spec.path() + "/conda-meta"))
    return OkStatus();
  const auto found = TakeInventory(spec.path(), false);
  if (!found.ok()) {
    plan.summary.losses.push_back(
        Printable(Format("{}: whatever it holds, since it cannot be read ({})", spec.path(),
                         MessageOf(found.status()))));
    return OkStatus();
  }
  // What a playbook installed and now drops is meant to go.
  std::vector<const v1::Python*> specs = {&spec};
  for (const v1::Python& live : plan.snapshot().live_stack.python()) {
    if (live.path() == spec.path() && plan.snapshot().IsOurs(spec.path())) specs.push_back(&live);
  }
  const auto lose = [&](const std::string& what) {
    plan.summary.losses.push_back(Printable(Format("{}: {}", spec.path(), what)));
  };
  Strings replaced;
  for (const facts::Inventory::Package& package : found->packages()) {
    const std::string label = package.name() + " " + package.version();
    const auto with = [&](const v1::Python* one, bool same_version) {
      return Any(one->wheels(), [&](auto& wheel) {
        return wheel.name() == package.name() &&
               (!same_version || wheel.version() == package.version());
      });
    };
    if (!package.checkout().empty()) {
      if (!Any(specs, [&](auto* one) { return Contains(one->editable(), package.checkout()); }))
        lose(Format("{}, an editable install of {}", label, package.checkout()));
    } else if (Any(specs, [&](auto* one) { return with(one, true); })) {
      continue;
    } else if (with(&spec, false)) {
      replaced.push_back(label);
    } else if (!Contains(Strings{"pip", "setuptools", "wheel"}, package.name())) {
      lose(label + ", which the playbook does not have");
    }
  }
  for (const std::string& edit : found->edits()) lose(edit);
  // From one of gpuform's own trees these are carried along.
  if (!plan.snapshot().IsOurs(spec.path())) std::ranges::for_each(found->strays(), lose);
  if (!replaced.empty())
    plan.AddChange(kPythonResource, Format("in {}, other versions take the place of {}",
                                           spec.path(), Join(replaced)));
  return OkStatus();
}

}  // namespace gpuform::agent
