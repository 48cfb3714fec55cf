// Lists what would be lost by replacing an environment, so that the user can agree to it first.
#include "agent/doctor/doctor.h"
#include "agent/resources/python.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using InstalledPackage = facts::Inventory::Package;

// Whether one of `specs` installs this very checkout or version.
bool IsInstalledByAny(const std::vector<const v1::Python*>& specs,
                      const InstalledPackage& package) {
  return Any(specs, [&](const v1::Python* spec) {
    if (!package.checkout().empty()) return Contains(spec->editable(), package.checkout());
    if (package.name() == "pip" && spec->pip().version() == package.version()) return true;
    return Any(spec->wheels(), [&](const v1::Wheel& wheel) {
      return wheel.name() == package.name() && wheel.version() == package.version();
    });
  });
}

// The new spec, and the live one if gpuform built what is there. What an earlier playbook installed
// and this one drops is meant to go, and so is no loss.
std::vector<const v1::Python*> SpecsAtPath(const NodePlan& plan, const v1::Python& spec) {
  std::vector<const v1::Python*> specs = {&spec};
  for (const v1::Python& live : plan.snapshot().live_stack.python()) {
    if (live.path() == spec.path() && plan.snapshot().IsAsWritten(spec.path()))
      specs.push_back(&live);
  }
  return specs;
}

}  // namespace

Status ListLosses(NodePlan& plan, const v1::Python& spec) {
  if (!Exists(spec.path() + "/pyvenv.cfg") && !IsFolder(spec.path() + "/conda-meta"))
    return OkStatus();
  const auto add_loss = [&](const std::string& what) {
    plan.summary.losses.push_back(Printable(Format("{}: {}", spec.path(), what)));
  };
  const auto found = ListPythonPackages(spec.path(), false);
  if (!found.ok()) {
    add_loss(Format("whatever it holds, since it cannot be read ({})", MessageOf(found.status())));
    return OkStatus();
  }
  const std::vector<const v1::Python*> specs = SpecsAtPath(plan, spec);
  Strings replaced;
  Strings unneeded;
  for (const InstalledPackage& package : found->packages()) {
    if (IsInstalledByAny(specs, package)) continue;
    const std::string label = package.name() + " " + package.version();
    if (!package.checkout().empty()) {
      add_loss(Format("{}, an editable install of {}", label, package.checkout()));
    } else if (Any(spec.wheels(), [&](auto& wheel) { return wheel.name() == package.name(); })) {
      replaced.push_back(label);
    } else if (package.name() == "pip") {
      plan.AddFinding(
          v1::Finding::WARNING, FindingId::kPythonLosses, spec.path(),
          Format("{} has pip, and the new environment will not: the lock has none", spec.path()),
          "If anything there runs pip, add it to `packages`.");
    } else if (package.asked() && package.name() != "setuptools" && package.name() != "wheel") {
      add_loss(label + ", which the playbook does not have");
    } else if (!package.asked()) {
      unneeded.push_back(package.name());
    }
  }
  for (const std::string& edit : found->edits()) add_loss(edit);
  // The files that users add to one of gpuform's own trees are carried to the next.
  if (!plan.snapshot().IsAsWritten(spec.path())) std::ranges::for_each(found->strays(), add_loss);
  if (!unneeded.empty()) {
    plan.AddChange(kPythonResource, Format("in {}, leave out what only other packages needed: {}",
                                           spec.path(), JoinSome(unneeded, 5)));
  }
  if (!replaced.empty())
    plan.AddChange(kPythonResource, Format("in {}, other versions take the place of {}",
                                           spec.path(), Join(replaced)));
  return OkStatus();
}

}  // namespace gpuform::agent
