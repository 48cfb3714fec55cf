// OS packages: the playbook's own, and those of toolkits that the package manager owns. Every
// order is simulated first, and refused if it would touch the driver or remove anything unasked.
#pragma once

#include "agent/resources/draft.h"
#include "common/components.h"

namespace gpuform::agent {

// NVIDIA's names for a component of CUDA X.Y. The last is the one with its headers.
Strings PackagesOf(const Draft& draft, const Component& component, const std::string& version);
// The installed packages that belong to CUDA X.Y.
StatusOr<Strings> InstalledToolkitPackages(Draft& draft, const std::string& version);

// Asks for the packages of the `required` components, and of the `optional` ones that the node's
// repositories have.
Status CompleteFromPackages(Draft& draft, ToolkitDraft& toolkit, const Strings& required,
                            const Strings& optional);

// Plans the installs. The toolkits must be described first.
Status PlanPackages(Draft& draft);
Status PlanRemoval(Draft& draft, const std::string& version, const Strings& packages);

// PlanPackages must have run.
void CheckPackages(const Draft& draft, Checklist& list);

}  // namespace gpuform::agent
