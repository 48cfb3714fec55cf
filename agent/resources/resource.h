// A resource is one kind of thing that a stack can ask for, such as a toolkit or a restart. It is a
// set of hooks, which the planner, the transaction and the verifier call for each row of the table.
#pragma once

#include <optional>
#include <vector>

#include "agent/resources/checklist.h"
#include "agent/resources/node_plan.h"
#include "agent/resources/step.h"

namespace gpuform::agent {

// Any hook may be null. They are listed in the order in which a change calls them.
struct Resource {
  // Takes the place of `plan` when the active stack is only compared with the node. It must not
  // refuse what is damaged, since the checks are to report that.
  Status (*observe)(NodePlan&) = nullptr;
  // Reads the node, and adds the desired paths, trees or steps that the stack calls for. An error
  // refuses the change.
  Status (*plan)(NodePlan&) = nullptr;
  // `plan` does not rely on those above it in the table having finished, nor do those below rely on
  // it. So it is called even after a refusal or a question, and its own refusal stops no other.
  bool plans_alone = false;
  // Plans what follows from NodePlan::path_steps, which are known by now.
  Status (*plan_effects)(NodePlan&) = nullptr;

  // Builds its trees beside the live stack. The checks of VerifyPhase::kStaged come next, and
  // `build_late` runs only if those pass.
  Status (*build)(NodePlan&, const ProgressCallback&) = nullptr;
  Status (*build_late)(NodePlan&, const ProgressCallback&) = nullptr;

  // Reads the node again just before the switch, since building takes minutes. An error stops the
  // change with nothing live touched.
  Status (*recheck)(NodePlan&) = nullptr;
  // Adds to NodePlan::steps the steps whose records must describe the node just before the switch.
  Status (*add_steps)(NodePlan&) = nullptr;
  // Its own kind of step, if it does more than ask for paths.
  std::optional<StepKind> step;

  // Adds what it wants verified. It is called in each of `phases`.
  void (*check)(const NodePlan&, VerifyPhase, Checklist&) = nullptr;
  std::vector<VerifyPhase> phases;
};

// Adapts a check that is the same in each of its phases.
template <void (*Check)(const NodePlan&, Checklist&)>
void InAnyPhase(const NodePlan& plan, VerifyPhase /*phase*/, Checklist& list) {
  Check(plan, list);
}

// The table, in order. It is in resource_table.cc.
const std::vector<Resource>& Resources();

}  // namespace gpuform::agent
