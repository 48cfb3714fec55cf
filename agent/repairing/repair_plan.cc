#include "agent/repairing/repair_plan.h"

#include "agent/host/machine.h"
#include "agent/inspect/driver_library.h"
#include "agent/repairing/remedies.h"
#include "agent/resources/baselines.h"
#include "agent/resources/driver_state.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

// How often remedies are added for the faults that earlier remedies have uncovered.
constexpr int kMaxRounds = 4;

template <typename Predicate>
void EraseFindings(FindingList& findings, Predicate predicate) {
  findings.erase(std::remove_if(findings.begin(), findings.end(), predicate), findings.end());
}

// Whether the finding is about the hardware, the driver, or a part of the stack that others made.
bool IsBeyondRestoring(const v1::Finding& finding, const v1::Stack& live) {
  const bool is_driver = InfoOf(finding).area == Area::kDriver ||
                         finding.id() == FindingId::kLoaderStub ||
                         finding.subject() == kDriverLibrary;
  const bool is_found_environment = Any(live.python(), [&](const v1::Python& python) {
    return python.as_found() && python.path() == finding.subject();
  });
  return is_driver || finding.id() == FindingId::kGpuHealth || is_found_environment ||
         IsForeignSubject(finding.subject());
}

// Whether the finding should go once the stack's own driver is installed, built and loaded.
bool IsMendedByDriver(const v1::Finding& finding, const v1::Stack& stack) {
  const bool is_about_driver =
      InfoOf(finding).area == Area::kDriver || finding.id() == FindingId::kDriftDriver ||
      (finding.subject() == kDriverLibrary && finding.id() != FindingId::kLoaderStub);
  return ManagesDriver(stack) && is_about_driver;
}

// Whether putting the active stack back should make the finding go away.
bool IsFixedByRestoring(const v1::Finding& finding, const Layout& layout, const v1::Stack& live) {
  if (IsMendedByDriver(finding, live)) return true;
  if (IsBeyondRestoring(finding, live)) return false;
  const Area area = InfoOf(finding).area;
  const bool is_in_toolkit =
      (area == Area::kHeaders || area == Area::kToolkit) &&
      Any(live.toolkits(), [&](const v1::Toolkit& toolkit) {
        return IsWithin(finding.subject(), layout.Toolkit(toolkit.version()));
      });
  const bool is_in_service = Any(live.services(), [&](const v1::Service& service) {
    return AffectsUnit(finding, service.unit());
  });
  return IsDrift(finding) || IsCausedByDrift(finding) || is_in_toolkit || is_in_service;
}

// The repair of a node that has a playbook. It cannot be rehearsed here, since its trees are not
// built yet. The change's own gate does that.
RepairPlan PlanRestoration(const RepairNode& node, const Layout& layout, const v1::Stack& live,
                           v1::Report& diagnosis) {
  const StatusOr<StackPreview> preview = node.Preview(live);
  if (!preview.ok()) {
    AddFailure(diagnosis, Error(preview.status()).In("the active stack cannot be restored"),
               FindingId::kNodeError);
  }
  RepairPlan repair = {.stack = live, .restores_playbook = true, .remaining = diagnosis.findings()};
  if (!preview.ok()) return repair;

  for (const v1::Finding& finding : repair.remaining) {
    if (IsForeignSubject(finding.subject()))
      repair.why_left[FaultKey(finding)] = "gpuform did not make that, and has no copy of it";
  }
  repair.has_changes = preview->has_changes;
  if (repair.has_changes) {
    EraseFindings(repair.remaining,
                  [&](const v1::Finding& one) { return IsFixedByRestoring(one, layout, live); });
  }
  return repair;
}

// Keeps the planner from restarting anything while remedies are tried. Restarts are chosen last.
void ForbidRestarts(v1::Stack& stack) {
  for (v1::Service& service : *stack.mutable_services()) service.set_never_restart(true);
}

// Plans the repair of a node that has no playbook, from the doctor's remedies.
class RemedyPlanner {
 public:
  RemedyPlanner(const RepairNode& node, const v1::Stack& live, const FindingList& findings,
                bool may_touch_driver)
      : node_(node), live_(live), findings_(findings), may_touch_driver_(may_touch_driver) {}

  RepairPlan Run() && {
    repair_.remaining = findings_;
    StartFromEarlierRepair();
    for (int round = 0; round < kMaxRounds; ++round) {
      if (!AddRoundOfRemedies()) break;
    }
    EraseFindings(repair_.remaining, [&](const v1::Finding& one) { return IsAssumedFixed(one); });
    DropRemediesOfServicesThatMustKeepRunning();
    return std::move(repair_);
  }

 private:
  void StartFromEarlierRepair() {
    // An earlier repair's stack is given up if it names something that has been removed since.
    if (!live_.name().empty() && node_.Preview(live_).ok()) repair_.stack = live_;
    // The driver is touched only for a fault that it has now.
    repair_.stack.clear_driver();
    repair_.stack.set_name(kRepairStack);
    repair_.stack.set_platform(kPlatform);
    repair_.stack.set_from_repair(true);
    ForbidRestarts(repair_.stack);
    // What that repair made may have drifted.
    const StatusOr<StackPreview> preview = node_.Preview(repair_.stack);
    if (preview.ok() && preview->replaces_paths) PredictRemaining(*preview);
  }

  // Tries the remedy of each remaining finding. Returns whether the stack has grown.
  bool AddRoundOfRemedies() {
    const std::string before = repair_.stack.SerializeAsString();
    for (const v1::Finding& finding : repair_.remaining) {
      if (!finding.has_remedy() || !finding.waived().empty()) continue;
      if (const Status added = TryRemedy(finding); added.ok()) {
        repair_.remedied.insert(FaultKey(finding));
      } else {
        repair_.why_left[FaultKey(finding)] = MessageOf(added);
      }
    }
    if (repair_.stack.SerializeAsString() == before) return false;
    const StatusOr<StackPreview> preview = node_.Preview(repair_.stack);
    if (preview.ok()) PredictRemaining(*preview);
    return preview.ok();
  }

  // Adds the remedy to the stack, if it is safe and the node would accept the result. After a
  // failure the stack is as it was.
  Status TryRemedy(const v1::Finding& finding) {
    if (finding.remedy().kind() == v1::Remedy::DRIVER && !may_touch_driver_)
      return Refused("it touches the driver only if asked. Add --driver, and read that plan");
    RETURN_IF_ERROR(CheckCompilerWorks(finding.remedy()));
    v1::Stack stack = repair_.stack;
    RETURN_IF_ERROR(AddRemedy(node_, finding, live_, stack));
    ForbidRestarts(stack);
    RETURN_IF_ERROR(node_.Preview(stack).status());
    repair_.stack = std::move(stack);
    return OkStatus();
  }

  // Most remedies are verified by compiling, and one that failed there would undo all the others.
  Status CheckCompilerWorks(const v1::Remedy& remedy) const {
    if (remedy.kind() == v1::Remedy::REGISTER || remedy.kind() == v1::Remedy::CLEAR ||
        remedy.kind() == v1::Remedy::DRIVER)
      return OkStatus();
    for (const v1::Finding& other : repair_.remaining) {
      const bool is_of_toolkit =
          other.subject() == remedy.toolkit() && InfoOf(other).area == Area::kToolkit;
      if (is_of_toolkit && Blocks(other) && !other.has_remedy())
        return Refused("that needs a working compiler, and {}", other.summary());
    }
    return OkStatus();
  }

  // Replaces the remaining findings with those of a rehearsal, where there can be one.
  void PredictRemaining(const StackPreview& preview) {
    repair_.has_changes = preview.changes_files;
    StatusOr<FindingList> after = preview.rehearse();
    was_rehearsed_ = after.ok();
    if (was_rehearsed_) repair_.remaining = *std::move(after);
  }

  // Whether the finding's remedy is in the stack, but no rehearsal can show its effect. A rehearsal
  // builds no new files, sets no cache aside, and loads no module.
  bool IsAssumedFixed(const v1::Finding& finding) const {
    const v1::Remedy::Kind kind = finding.remedy().kind();
    // The driver's library fails to load for as long as the module differs.
    if (finding.subject() == kDriverLibrary && IsMendedByDriver(finding, repair_.stack))
      return true;
    const bool shows_in_rehearsal =
        kind != v1::Remedy::CLEAR && kind != v1::Remedy::COMPLETE && kind != v1::Remedy::DRIVER;
    return repair_.remedied.contains(FaultKey(finding)) && !(was_rehearsed_ && shows_in_rehearsal);
  }

  // A running service that could not start again is not restarted. It keeps its old entry, since a
  // new one would move its JIT caches while it uses them.
  void DropRemediesOfServicesThatMustKeepRunning() {
    auto& services = *repair_.stack.mutable_services();
    bool has_dropped = false;
    for (auto service = services.begin(); service != services.end();) {
      const std::string unit = service->unit();
      if (repair_.CouldStart(unit) || node_.StateOfUnit(unit).active != "active") {
        ++service;
        continue;
      }
      has_dropped = true;
      const v1::Service* old = FindService(live_, unit);
      if (old == nullptr) {
        service = services.erase(service);
      } else {
        *service++ = *old;
      }
      LeaveFindingsThatNeedRestart(unit);
    }
    if (!has_dropped) return;
    const StatusOr<StackPreview> preview = node_.Preview(repair_.stack);
    repair_.has_changes = preview.ok() && preview->changes_files;
  }

  void LeaveFindingsThatNeedRestart(const std::string& unit) {
    for (const v1::Finding& finding : findings_) {
      const v1::Remedy::Kind kind = finding.remedy().kind();
      const bool needs_restart = kind == v1::Remedy::USE || kind == v1::Remedy::CLEAR;
      if (!needs_restart || !AffectsUnit(finding, unit)) continue;
      *repair_.remaining.Add() = finding;
      repair_.why_left[FaultKey(finding)] =
          Format("that needs a restart, which {} would not survive with its other errors", unit);
    }
  }

  const RepairNode& node_;
  const v1::Stack& live_;
  // What the doctor finds on the node now.
  const FindingList& findings_;
  const bool may_touch_driver_;
  RepairPlan repair_;
  // Whether `repair_.remaining` comes from a rehearsal of the latest stack.
  bool was_rehearsed_ = false;
};

}  // namespace

bool RepairPlan::CouldStart(const std::string& unit) const {
  return !Any(remaining, [&](const v1::Finding& finding) {
    if (!Blocks(finding) || finding.id() == FindingId::kServiceDown) return false;
    const bool affects_every_unit =
        finding.id() == FindingId::kDriverMismatch || finding.subject() == kDriverLibrary;
    return affects_every_unit || AffectsUnit(finding, unit);
  });
}

RepairPlan PlanRepair(const RepairNode& node, const Layout& layout, const v1::Stack& live,
                      bool may_touch_driver, v1::Report& diagnosis) {
  const bool has_playbook = !live.name().empty() && !live.from_repair();
  if (has_playbook) return PlanRestoration(node, layout, live, diagnosis);
  return RemedyPlanner(node, live, diagnosis.findings(), may_touch_driver).Run();
}

}  // namespace gpuform::agent
