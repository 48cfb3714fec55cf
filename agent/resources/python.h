// Python environments: each is a tree that uv fills offline, and its `path` is a link to it.
#pragma once

#include <functional>

#include "agent/resources/draft.h"

namespace gpuform::agent {

Status PlanEnvironments(Draft& draft);
// A digest of all that decides its files.
std::string RecipeOf(v1::Python spec);

// The interpreter that the environment is made from. NotFound names the package that has it.
StatusOr<std::string> FindInterpreter(const Draft& draft, const v1::Python& spec);

// Fills `environment.tree.folder()`, and records its files. The wheels must be among the blobs.
Status BuildEnvironment(const Draft& draft, EnvironmentDraft& environment,
                        const std::function<void(const std::string&)>& progress);

// For one that is as found: says how its packages differ from the stack's.
Status CompareWithPins(const Draft& draft, EnvironmentDraft& environment);

// Adds to the plan what the environment now at the path of `spec` has, and `spec` does not.
Status ListLosses(Draft& draft, const v1::Python& spec);

void CheckEnvironments(const Draft& draft, Where where, Checklist& list);

}  // namespace gpuform::agent
