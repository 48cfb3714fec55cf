// Explains the drift of a Python environment: by its packages if those differ from the pins, and
// otherwise by its files.
#pragma once

#include "agent/drift/drift_detail.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Adds the summary, the changed files and the playbook edits to `detail`. A sandboxed child lists
// the environment's packages.
void ExplainEnvironment(const EnvironmentState& environment, DriftDetail& detail);

}  // namespace gpuform::agent
