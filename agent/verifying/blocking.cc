#include "agent/verifying/blocking.h"

namespace gpuform::agent {
namespace {

// What others have changed on the node, and whether that excuses a failed check.
class OutsideChanges {
 public:
  OutsideChanges(const NodePlan& plan, const Verdict& verdict)
      : plan_(plan), is_driver_broken_(Any(verdict.checks, [](const v1::Check& check) {
          return InfoOf(check).excuse == Excuse::kDriverNotNeeded &&
                 check.result() == v1::Check::FAIL;
        })) {
    for (const ForeignPart& part : plan.state.foreign_parts) {
      if (!part.Differs()) continue;
      changed_parts_.push_back(part.name);
      has_toolkit_changed_ |= part.kind == ForeignPart::Kind::kToolkit;
    }
  }

  bool Excuses(const v1::Check& check) const {
    const std::string& subject = check.subject();
    switch (InfoOf(check).excuse) {
      case Excuse::kNone:
        return false;
      case Excuse::kAlways:
        return true;
      case Excuse::kOwnToolkitChanged:
        return Contains(changed_parts_, subject.substr(0, subject.find('/')));
      case Excuse::kAnyToolkitChanged:
        return has_toolkit_changed_;
      case Excuse::kSubjectChanged:
        return Contains(changed_parts_, subject);
      case Excuse::kImportsChanged:
        return is_driver_broken_ || has_toolkit_changed_ || Contains(changed_parts_, subject);
      case Excuse::kServiceWasDown:
        return (is_driver_broken_ || !changed_parts_.empty()) && !plan_.Interrupts(subject);
      case Excuse::kDriverNotNeeded:
        return plan_.intent().IsRollback() || !StopsUserOfDriver(subject);
    }
    return false;
  }

 private:
  // Whether the change stops a service that could not start again without the driver's library.
  // `subject` is a unit, or the library itself if it fails for the whole host.
  bool StopsUserOfDriver(const std::string& subject) const {
    if (subject.ends_with(".service")) return plan_.Interrupts(subject);
    return Any(plan_.state.restarts, [](const stored::Restart& one) { return one.was_running(); });
  }

  const NodePlan& plan_;
  const bool is_driver_broken_;
  // The names of the parts that differ from their baselines.
  Strings changed_parts_;
  bool has_toolkit_changed_ = false;
};

// Whether a failure of `check` can stop this kind of change at all.
bool CanBlock(const v1::Check& check, const NodePlan& plan) {
  const CheckInfo& info = InfoOf(check);
  if (info.blocks == Blocking::kNothing) return false;
  if (info.blocks == Blocking::kApply && plan.intent().IsRollback()) return false;
  // Only a change that records new baselines must match them. Any other leaves the drift as it is.
  if (info.is_baseline) return plan.intent().AcceptsDrift();
  // A packaged toolkit is retired only after the transaction.
  return check.id() != CheckId::kToolkitRetired || plan.state.packages.removals.empty();
}

}  // namespace

bool AllowsChange(const Verdict& verdict, const NodePlan& plan) {
  // A rollback brings the older waivers back, but a fault that was waived since must not stop it.
  Waivers waivers = plan.intent().waivers;
  if (plan.intent().IsRollback()) waivers.MergeFrom(plan.snapshot().node.accept());
  const OutsideChanges outside(plan, verdict);
  return !Any(verdict.checks, [&](const v1::Check& check) {
    const bool is_excused = plan.intent().Restores() && outside.Excuses(check);
    return FailsUnwaived(waivers, check) && CanBlock(check, plan) && !is_excused;
  });
}

}  // namespace gpuform::agent
