// cuDNN and NCCL in a toolkit. gpuform installs them from archives, even beside packages, and never
// replaces a copy in a toolkit that something else installed.
#pragma once

#include "agent/resources/toolkit_state.h"

namespace gpuform::agent {

// The X.Y.Z of the add-on `name` that the toolkit has or will have. Empty if it has no whole one.
std::string AddOnVersion(const ToolkitState& toolkit, const std::string& name);

// Whether that version is one that `entry` allows, such as cudnn==9.15.
bool HasAddOn(const ToolkitState& toolkit, const std::string& entry);

// Refuses an existing toolkit whose own files are in the way of an add-on that the stack asks for.
Status CheckOwnAddOns(const ToolkitState& toolkit);

// Adds the probes that load each of the stack's add-ons, and that compile and link with it.
void CheckAddOns(const ToolkitState& toolkit, VerifyPhase phase, Checklist& list);

}  // namespace gpuform::agent
