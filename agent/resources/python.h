// Python environments: each is a tree that uv fills offline, and its `path` is a link to it.
#pragma once

#include <functional>

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// A digest of all that decides its files.
std::string RecipeOf(v1::Python spec);

// The interpreter that the environment is made from. NotFound names the package that has it.
StatusOr<std::string> FindInterpreter(const NodePlan& plan, const v1::Python& spec);

// Fills `environment.tree.folder()`, and records its files. The wheels must be among the blobs.
Status BuildEnvironment(const NodePlan& plan, EnvironmentState& environment,
                        const Progress& progress);

// For one that is as found: says how its packages differ from the stack's.
void CompareWithPins(EnvironmentState& environment);
// Refuses one that is as found but was built by gpuform, or is new to the stack and differs
// already.
Status RequireAsFound(const NodePlan& plan, const EnvironmentState& environment);

// Adds to the plan what the environment now at the path of `spec` has, and `spec` does not.
Status ListLosses(NodePlan& plan, const v1::Python& spec);

}  // namespace gpuform::agent
