// The resource that switches and verifies the paths which the other resources have asked for.
#include "agent/host/alternatives.h"
#include "agent/host/entry.h"
#include "agent/host/file_system.h"
#include "agent/host/mounts.h"
#include "agent/resources/live_paths.h"
#include "agent/resources/resource.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Refuses to write a path on a file system that other hosts share. That would switch them all,
// outside any rollout, to trees that only this host has. Restoring such a path's original is
// allowed.
Status RefuseSharedPaths(NodePlan& plan) {
  if (plan.intent().IsRollback()) return OkStatus();
  Strings folders;
  for (const stored::Step& step : plan.path_steps) {
    const auto is_wanted = [&](auto& owned) { return owned.path() == step.path(); };
    if (Contains(folders, Parent(step.path())) || !Any(plan.next_node.owned(), is_wanted)) continue;
    const std::string sharing =
        DescribeSharing(folders.emplace_back(Parent(step.path())), plan.layout().state);
    if (sharing.empty()) continue;
    return Refused("{} is on {}, so changing it here would change it for other hosts too",
                   step.path(), sharing)
        .Id(FindingId::kPathShared)
        .Fix(
            "Give it a `path` on this host's own disk, and point the units there. Or leave it as "
            "it is, with `as_found`.");
  }
  return OkStatus();
}

// Refuses if a path has changed while the trees were built. Its step holds only what was there when
// the plan was made, so an undo would lose the newer thing.
Status RefuseChangedPaths(NodePlan& plan) {
  for (const stored::Step& step : plan.path_steps) {
    ASSIGN_OR_RETURN(const stored::Entry now, ReadEntry(step.path()));
    const bool is_as_planned =
        step.before().has_kept_at() ? !IsAbsent(now) : SameEntry(now, step.before());
    if (is_as_planned) continue;
    return Refused("{} was changed by something else during this change", step.path())
        .Id(FindingId::kPlanStale)
        .Fix("Run the command again.");
  }
  return OkStatus();
}

Strings FoldersOfPathStep(const Layout& layout, const stored::Step& step) {
  if (!IsAlternativesRecord(step.path())) return {Parent(step.path())};
  return {Parent(step.path()), layout.etc + "/alternatives", layout.prefix};
}

// If neither the old thing nor the new is there, the path's disk is not mounted yet.
bool IsOnUnmountedDisk(const stored::Step& step) {
  const bool replaces =
      step.after().has_link() && (step.before().has_link() || step.before().has_kept_at());
  return replaces && !Exists(step.path()) && !Exists(step.before().kept_at());
}

constexpr StepDefinition<stored::Step> kPathStep = {
    .name = kPathStepName,
    .order = StepOrder::kPaths,
    .take = [](const StepContext&, const stored::Step& step) { return TakeStep(step); },
    .undo = [](const StepContext&, const stored::Step& step) { return UndoStep(step); },
    .folders = FoldersOfPathStep,
    .must_wait_for_boot = IsOnUnmountedDisk};

Status AddPathSteps(NodePlan& plan) {
  for (const stored::Step& step : plan.path_steps) plan.steps.push_back(kPathStep.With(step));
  return OkStatus();
}

// The evidence for paths that are all as they should be.
std::string DescribeIntactPaths(const DesiredPaths& desired) {
  const stored::Entry& last = desired.entries.back().second;
  if (last.has_file() || desired.resource == kServiceResource) return "it is as gpuform wrote it";
  if (desired.entries.size() == 1) return DescribeEntry(last);
  return Format("its {} links and folders are in place", desired.entries.size());
}

void CheckDesiredPaths(const NodePlan& plan, Checklist& list) {
  // A service's unit and its drop-in are two lines of a plan, but one check.
  std::vector<std::pair<CheckId, DesiredPaths>> checked;
  for (const DesiredPaths& desired : plan.desired_paths) {
    if (!desired.check) continue;
    const bool is_same_service = !checked.empty() && desired.resource == kServiceResource &&
                                 checked.back().second.subject == desired.subject;
    if (is_same_service) {
      std::ranges::copy(desired.differences, std::back_inserter(checked.back().second.differences));
      std::ranges::copy(desired.entries, std::back_inserter(checked.back().second.entries));
    } else {
      checked.emplace_back(*desired.check, desired);
    }
  }
  for (const auto& [id, desired] : checked) {
    if (desired.differences.empty()) {
      list.Add(id, desired.subject, v1::Check::PASS, DescribeIntactPaths(desired));
    } else {
      list.Add(id, desired.subject, v1::Check::FAIL, JoinSome(desired.differences));
    }
  }
}

}  // namespace

Resource LivePathsResource() {
  return {.plan_effects = RefuseSharedPaths,
          .recheck = RefuseChangedPaths,
          .add_steps = AddPathSteps,
          .step = kPathStep.Kind(),
          .check = InAnyPhase<CheckDesiredPaths>,
          .phases = {VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
