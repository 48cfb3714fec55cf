// Units that go on running on files which a change has replaced. The node is `pending` until each
// has been restarted, and gc keeps the trees that they began with.
#pragma once

#include "agent/resources/unit_impact.h"

namespace gpuform::agent {

// The node's recorded stale runs that have not ended.
std::vector<stored::StaleRun> StaleRunsOf(const stored::Node& node);
// The same, with those that release 0.1.0 left without a record.
std::vector<stored::StaleRun> StaleRunsOf(const NodePlan& plan);
// A sentence without its full stop.
std::string DescribeStaleRun(const stored::StaleRun& run);

// Records in `runs` that the present run of `unit` is left on what `impact` replaces. If `pid` is
// not 0, the run ends with that process.
void TrackRun(const NodePlan& plan, const std::string& unit, uint32_t pid, const UnitImpact& impact,
              std::vector<stored::StaleRun>& runs);

// Removes the runs that are no longer stale, since the plan restores all that they started with.
void DropRestoredRuns(const NodePlan& plan, std::vector<stored::StaleRun>& runs);

}  // namespace gpuform::agent
