// Python environments: each is a tree that uv fills offline, and its `path` is a link to it.
#pragma once

#include <functional>

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// A digest of all that decides an environment's files. Trees of the same recipe are
// interchangeable.
std::string RecipeOf(v1::Python spec);

// The interpreter that the environment is made from. If it is missing, the error names its package.
// Refuses one that a user other than root can change.
StatusOr<std::string> FindInterpreter(const NodePlan& plan, const v1::Python& spec);

// Fills `environment.tree.folder()`, and records its files. The wheels must be among the blobs.
Status BuildEnvironment(const NodePlan& plan, EnvironmentState& environment,
                        const ProgressCallback& progress);

// Fills in how the packages of an environment that is as found differ from the stack's.
void CompareWithPins(EnvironmentState& environment);
// Refuses an environment that is as found if gpuform built it, or if it is new to the stack and
// already differs from its pins.
Status RequireAsFound(const NodePlan& plan, const EnvironmentState& environment);

// Adds to the plan's losses what the environment at the path of `spec` has, and `spec` does not.
Status ListLosses(NodePlan& plan, const v1::Python& spec);

// Adds the checks of each environment's files or packages, and the probe of its imports.
void CheckEnvironments(const NodePlan& plan, VerifyPhase phase, Checklist& list);

}  // namespace gpuform::agent
