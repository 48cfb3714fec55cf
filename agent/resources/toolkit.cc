#include "agent/resources/toolkit.h"

#include "agent/host/entry.h"
#include "agent/resources/existing_toolkits.h"
#include "agent/resources/resource.h"
#include "agent/resources/trees.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

Strings ComponentsOf(const v1::Toolkit& toolkit) {
  Strings names;
  for (const v1::Artifact& artifact : toolkit.artifacts()) names.push_back(artifact.component());
  return names;
}

Strings Except(Strings names, const Strings& others) {
  std::erase_if(names, [&](const std::string& name) { return Contains(others, name); });
  return names;
}

// Those components as a plan shows them: an add-on with its version, which is not the toolkit's.
Strings WithVersions(Strings names, const v1::Toolkit& toolkit) {
  for (const v1::Artifact& artifact : toolkit.artifacts()) {
    const std::string& name = artifact.component();
    if (IsAddOn(name)) std::ranges::replace(names, name, name + " " + artifact.version());
  }
  return names;
}

void AddVersionChanges(const v1::Toolkit& was, const v1::Toolkit& wanted, Strings& reasons) {
  for (const v1::Artifact& next : wanted.artifacts()) {
    const auto old = std::ranges::find(was.artifacts(), next.component(), &v1::Artifact::component);
    if (IsAddOn(next.component()) && old != was.artifacts().end() &&
        old->version() != next.version())
      reasons.push_back(
          Format("{} {} becomes {}", next.component(), old->version(), next.version()));
  }
}

// The plan's line for a toolkit that is gpuform's own tree.
std::string ToolkitSummary(NodePlan& plan, const ToolkitState& toolkit) {
  const v1::Toolkit& wanted = toolkit.spec;
  const auto was = std::find_if(
      plan.snapshot().live_stack.toolkits().begin(), plan.snapshot().live_stack.toolkits().end(),
      [&](const v1::Toolkit& one) { return one.version() == wanted.version(); });
  const stored::Tree* live = LiveTree(plan, wanted.version());
  if (live == nullptr || was == plan.snapshot().live_stack.toolkits().end()) {
    return Format("install CUDA {} at {}: {}", wanted.release(), toolkit.path,
                  Join(WithVersions(ComponentsOf(wanted), wanted)));
  }
  if (live->folder() == toolkit.tree.folder()) return "restore the link " + toolkit.path;
  Strings reasons;
  if (was->release() != wanted.release() || was->source() != wanted.source()) {
    reasons.push_back(Format("{} from {} becomes {} from {}", was->release(), was->source(),
                             wanted.release(), wanted.source()));
  }
  if (const Strings added = Except(ComponentsOf(wanted), ComponentsOf(*was)); !added.empty()) {
    reasons.push_back("add " + Join(WithVersions(added, wanted)));
  }
  AddVersionChanges(*was, wanted, reasons);
  if (const Strings gone = Except(ComponentsOf(*was), ComponentsOf(wanted)); !gone.empty()) {
    reasons.push_back("remove " + Join(gone));
  }
  if (const auto& damage = plan.trees.scans[live->folder()].damage; !damage.empty()) {
    reasons.push_back(DescribeDamage(damage));
  }
  if (reasons.empty()) reasons.push_back("its bridges or archives change");
  if (!toolkit.extras.empty()) {
    reasons.push_back("keep what was added by hand: " + JoinSome(KeysOf(toolkit.extras)));
  }
  return Format("{} {}: {}", toolkit.to_build ? "rebuild" : "switch", toolkit.path,
                Join(reasons, "; "));
}

ToolkitState& AddToolkit(NodePlan& plan, const v1::Toolkit& spec) {
  return plan.state.toolkits.emplace_back(
      ToolkitState{.spec = spec, .path = plan.layout().Toolkit(spec.version())});
}

// Finds what each toolkit holds and lacks. That may leave questions for the controller.
Status PlanToolkitContents(NodePlan& plan) {
  for (const v1::Toolkit& spec : plan.stack().toolkits()) {
    ToolkitState& toolkit = AddToolkit(plan, spec);
    RETURN_IF_ERROR(FindExisting(plan, toolkit));
    if (toolkit.existing) {
      RETURN_IF_ERROR(PlanCompletion(plan, toolkit));
      continue;
    }
    for (const v1::Artifact& artifact : spec.artifacts()) AddPart(plan, toolkit.tree, artifact);
  }
  return OkStatus();
}

// Gives each toolkit its tree by `choose_tree`, and asks for its links and for /usr/local/cuda.
Status AddToolkitPaths(NodePlan& plan, Status (*choose_tree)(NodePlan&, ToolkitState&)) {
  for (ToolkitState& toolkit : plan.state.toolkits) {
    RETURN_IF_ERROR(choose_tree(plan, toolkit));
    if (toolkit.existing) {
      RETURN_IF_ERROR(PlanAdditions(plan, toolkit));
      continue;
    }
    plan.desired_paths.push_back({.resource = kToolkitResource,
                                  .what = "CUDA " + toolkit.spec.release(),
                                  .summary = ToolkitSummary(plan, toolkit),
                                  .check = CheckId::kToolkitLink,
                                  .subject = toolkit.path,
                                  .entries = {{toolkit.path, LinkEntry(toolkit.tree.folder())}}});
  }
  const ToolkitState* chosen = plan.Toolkit(plan.stack().default_toolkit());
  return chosen == nullptr ? OkStatus() : PlanDefaultToolkit(plan, *chosen);
}

Status BuildToolkits(NodePlan& plan, const ProgressCallback& progress) {
  for (ToolkitState& toolkit : plan.state.toolkits) {
    if (!toolkit.to_build) continue;
    RETURN_IF_ERROR(BuildToolkit(plan, toolkit, progress));
    plan.trees.built.push_back(toolkit.tree);
  }
  return OkStatus();
}

}  // namespace

Status ObserveToolkitContents(NodePlan& plan) {
  for (const v1::Toolkit& spec : plan.stack().toolkits()) {
    ToolkitState& toolkit = AddToolkit(plan, spec);
    RETURN_IF_ERROR(ObserveExisting(plan, toolkit));
    if (const stored::Tree* live = LiveTree(plan, spec.version())) toolkit.tree = *live;
  }
  return OkStatus();
}

std::string ToolkitPath(const NodePlan& plan, const std::string& version) {
  const ToolkitState* toolkit = plan.Toolkit(version);
  return toolkit == nullptr ? plan.layout().Toolkit(version) : toolkit->path;
}

Resource ToolkitContentsResource() {
  return {.observe = ObserveToolkitContents, .plan = PlanToolkitContents};
}

Resource ToolkitsResource() {
  return {.observe = [](NodePlan& plan) { return AddToolkitPaths(plan, ObserveTree); },
          .plan = [](NodePlan& plan) { return AddToolkitPaths(plan, PlanTree); },
          .build = BuildToolkits,
          .check = CheckToolkits,
          .phases = {VerifyPhase::kStaged, VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
