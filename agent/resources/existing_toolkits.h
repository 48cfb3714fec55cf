// Toolkits that something else installed. Their missing components come from the package manager
// where one owns the toolkit. Otherwise they are unpacked into a tree of additions, and linked into
// the toolkit file by file.
#pragma once

#include "agent/resources/checklist.h"
#include "agent/resources/trees.h"

namespace gpuform::agent {

// Sets `toolkit.existing`, unless the toolkit is to be a tree of gpuform's own. Refuses one that
// must exist and does not, and a folder that holds another version.
Status FindExisting(NodePlan& plan, ToolkitState& toolkit);

// The same for the active stack, without refusing. A toolkit that is gone counts as an empty one.
Status ObserveExisting(NodePlan& plan, ToolkitState& toolkit);

// Decides where each missing component comes from. That may leave a question for the controller.
Status PlanCompletion(NodePlan& plan, ToolkitState& toolkit);

// Adds the desired paths that link the tree of additions, and the conventional names, into the
// toolkit.
Status PlanAdditions(NodePlan& plan, const ToolkitState& toolkit);

// Adds `desired` to the plan, with `links` (flat path to target) and the folders that they need as
// its entries. Refuses if a user other than root can write to one of those folders.
Status AddLinks(NodePlan& plan, const ToolkitState& toolkit,
                const std::map<std::string, std::string>& links, DesiredPaths desired);

// Whether the folder holds any component or CUDA library. Runtime packages have no headers, and so
// no complete component.
bool HasAnyPart(const ExistingToolkit& found);
// Whether the active stack has the same toolkit.
bool IsLiveToolkit(const NodePlan& plan, const v1::Toolkit& spec);
// Whether apt or dnf owns the toolkit.
bool IsPackaged(const ToolkitState& toolkit);
// Whether gpuform adds the unversioned library names and the link stub, where they are missing.
bool GetsLinkerFiles(const ToolkitState& toolkit);

// Whether the toolkit has every component that the stack asks for.
bool HasAllComponents(const ToolkitState& toolkit);
// Adds the check toolkit.components.
void CheckExisting(const ToolkitState& toolkit, Checklist& list);

}  // namespace gpuform::agent
