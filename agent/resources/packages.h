// OS packages: the playbook's own, and those of toolkits that the package manager owns. Every
// order is simulated first, and refused if it would touch the driver or remove anything unasked.
#pragma once

#include "agent/resources/node_plan.h"
#include "common/components.h"

namespace gpuform::agent {

// The installed packages that belong to CUDA X.Y.
StatusOr<Strings> InstalledToolkitPackages(NodePlan& plan, const std::string& version);

// Asks for the packages of the `required` components, and of those `optional` ones that the node's
// repositories have. Refuses if a required one is not on offer.
Status CompleteFromPackages(NodePlan& plan, ToolkitState& toolkit, const Strings& required,
                            const Strings& optional);

// Plans to remove the packages of a retired toolkit, after the change has committed.
Status PlanRemoval(NodePlan& plan, const std::string& version, const Strings& packages);

// The fix for a package that the node's package manager cannot find. The node must have one.
std::string HowToFindPackages(const NodePlan& plan);

}  // namespace gpuform::agent
