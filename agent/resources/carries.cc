#include "agent/resources/carries.h"

#include "agent/host/file_classifier.h"
#include "agent/host/file_system.h"
#include "agent/host/mounts.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/local_files.h"
#include "agent/resources/python.h"
#include "agent/resources/resource.h"
#include "agent/resources/trees.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

bool IsRealFolder(const std::string& path) { return IsFolder(path) && !ReadLink(path); }

// The wanted environment that replaces the live tree in `folder`: the one at the same path, or else
// the one of the same name. Null if there is none.
const EnvironmentState* SuccessorOf(const NodePlan& plan, const std::string& folder) {
  const EnvironmentState* next = nullptr;
  for (const v1::Python& old : plan.snapshot().live_stack.python()) {
    const stored::Tree* tree = LiveTree(plan, TreeKeyOf(old));
    if (tree == nullptr || tree->folder() != folder) continue;
    for (const EnvironmentState& one : plan.state.environments) {
      if (one.spec.as_found()) continue;
      if (one.spec.path() == old.path()) return &one;
      if (one.spec.name() == old.name()) next = &one;
    }
  }
  return next;
}

// Whether `path`, or a folder above it, is a forwarding link in the tree at `root`.
bool IsForwarded(const std::string& root, std::string path) {
  while (path != "." && !IsForwardingLink(root, path)) path = Parent(path);
  return path != ".";
}

// Descends to the paths that the new tree lacks, so that each move is one rename, and so is its
// undo. A path that both trees have is added to `clashes`.
void AddCarriedPath(const std::string& path, stored::Carry& carry, Strings& clashes) {
  const std::string from = carry.from() + "/" + path;
  const std::string to = carry.to() + "/" + path;
  if (!Exists(to) || IsForwarded(carry.to(), path)) {
    if (!Contains(MountsWithin(from), from)) carry.add_paths(path);
  } else if (IsRealFolder(from) && IsRealFolder(to)) {
    for (const std::string& name : ListFolder(from).value_or(Strings()))
      AddCarriedPath(path + "/" + name, carry, clashes);
  } else {
    clashes.push_back(path);
  }
}

Status PlanCarry(NodePlan& plan, const stored::Tree& old, const EnvironmentState& next) {
  stored::Carry& carry = plan.state.carries.emplace_back();
  carry.set_from(old.folder());
  carry.set_to(next.tree.folder());
  ASSIGN_OR_RETURN(const Strings paths, FindFilesToCarry(old));
  if (paths.empty()) return OkStatus();
  if (const Strings mounts = MountsWithin(old.folder());
      !mounts.empty() && !plan.intent().IsRollback()) {
    return Refused("{} is a mount point, and cannot follow {} into its new tree", mounts[0],
                   next.spec.path())
        .Id(FindingId::kPythonPath)
        .Fix("Mount it outside the environment, and put a link to it in its place.");
  }
  plan.AddChange(kPythonResource, Format("carry along what was added to {}: {}", next.spec.path(),
                                         JoinSome(paths, 8)));
  return OkStatus();
}

Status MoveCarriedFiles(const std::string& from, const std::string& to,
                        const stored::Carry& carry) {
  RETURN_IF_ERROR(RemoveForwardingLinks(to));
  return MoveFiles(from, to, {carry.paths().begin(), carry.paths().end()});
}

// Adds a carry for each environment that gets another tree, and says in the plan what stays behind
// in a tree that has no successor.
Status PlanCarries(NodePlan& plan) {
  for (const auto& [key, folder] :
       std::map(plan.snapshot().node.trees().begin(), plan.snapshot().node.trees().end())) {
    const auto is_this_tree = [&](auto& one) { return one.second == folder; };
    const auto old = std::ranges::find(plan.trees.all, folder, &stored::Tree::folder);
    if (old == plan.trees.all.end() || Any(plan.next_node.trees(), is_this_tree)) continue;
    if (const EnvironmentState* next = SuccessorOf(plan, folder)) {
      RETURN_IF_ERROR(PlanCarry(plan, *old, *next));
      continue;
    }
    // A toolkit's added files are linked into its next tree when that is built.
    if (plan.next_node.trees().contains(key) && !old->has_environment()) continue;
    const Strings local = FindLocalFiles(*old, {}).value_or(Strings());
    if (local.empty()) continue;
    plan.AddChange(old->has_environment() ? kPythonResource : kToolkitResource,
                   Format("leave in {} what was added by hand, which `gpuform gc` keeps too: {}",
                          folder, JoinSome(local, 8)));
  }
  return OkStatus();
}

// Lists the carries' paths as they are now. Their trees must have been built. A file that the new
// tree has too stays behind, with a warning.
Status ListCarries(NodePlan& plan) {
  for (stored::Carry& carry : plan.state.carries) {
    const auto old = std::ranges::find(plan.trees.all, carry.from(), &stored::Tree::folder);
    ASSIGN_OR_RETURN(const Strings paths, FindFilesToCarry(*old));
    carry.clear_paths();
    const bool stays_in_use = Any(plan.next_node.stale_runs(),
                                  [&](auto& run) { return Contains(run.trees(), carry.from()); });
    carry.set_forward_to(stays_in_use ? SuccessorOf(plan, carry.from())->spec.path() : "");
    Strings clashes;
    for (const std::string& path : paths) AddCarriedPath(path, carry, clashes);
    const auto is_same_subject = [&](auto& one) { return one.subject() == carry.from(); };
    if (clashes.empty() || Any(plan.summary.findings, is_same_subject)) continue;
    plan.AddFinding(
        v1::Finding::WARNING, FindingId::kPythonExtras, carry.from(),
        Format("the new environment's own files take the place of what was added by hand: {}",
               JoinSome(clashes)),
        Format("It stays in {}, and `gpuform gc` keeps it.", carry.from()));
  }
  return OkStatus();
}

Status Carry(const StepContext& /*context*/, const stored::Carry& carry) {
  RETURN_IF_ERROR(MoveCarriedFiles(carry.from(), carry.to(), carry));
  if (carry.paths().empty()) return OkStatus();
  for (const std::string& path : carry.paths()) {
    if (carry.forward_to().empty() || !IsSafeRelativePath(path)) continue;
    RETURN_IF_ERROR(MakeLinkInside(carry.from(), path, ForwardingTarget(carry.forward_to(), path)));
  }
  return SyncFileSystem(carry.to());
}

Status CarryBack(const StepContext& /*context*/, const stored::Carry& carry) {
  if (carry.paths().empty() || !IsFolder(carry.from())) return OkStatus();
  return RunBetweenSyncs(carry.from(), [&] {
    return IsFolder(carry.to()) ? MoveCarriedFiles(carry.to(), carry.from(), carry) : OkStatus();
  });
}

constexpr StepDefinition<stored::Carry> kCarryStep = {
    .name = kCarryStepName, .order = StepOrder::kUserFiles, .take = Carry, .undo = CarryBack};

Status AddCarrySteps(NodePlan& plan) {
  RETURN_IF_ERROR(ListCarries(plan));
  for (const stored::Carry& carry : plan.state.carries)
    plan.steps.push_back(kCarryStep.With(carry));
  return OkStatus();
}

}  // namespace

Status RemoveForwardingLinks(const std::string& tree) {
  Strings links;
  RETURN_IF_ERROR(Walk(tree, [&](const std::string& path, const struct stat& info) {
    if (S_ISLNK(info.st_mode) && IsForwardingLink(tree, path)) links.push_back(path);
    return !IsInSitePackages(path);
  }));
  return RemoveFiles(tree, links);
}

Resource CarriesResource() {
  return {
      .plan_effects = PlanCarries,
      // The rehearsal shows the carried files, so they are listed as soon as the trees are there.
      .build_late = [](NodePlan& plan, const ProgressCallback&) { return ListCarries(plan); },
      .add_steps = AddCarrySteps,
      .step = kCarryStep.Kind()};
}

}  // namespace gpuform::agent
