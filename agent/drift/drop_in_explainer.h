// Explains an edit to a service's drop-in, or to its file of variables. The values there may be
// secrets, so only those of well-known variables are shown.
#pragma once

#include "agent/drift/drift_detail.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Compares what gpuform wrote at `path` with what is there now, and adds the difference to
// `detail`, whose subject is the unit. It suggests edits only if a playbook can express them all.
void ExplainDropIn(const std::vector<ToolkitState>& toolkits, const std::string& path,
                   const std::string& written, const std::string& current, DriftDetail& detail);

}  // namespace gpuform::agent
