// Units that go on running on files which a change has replaced. The node is `pending` until each
// has been restarted, and gc keeps the trees that they began with.
#pragma once

#include "agent/resources/effects.h"

namespace gpuform::agent {

// Those of the node's that have not ended.
std::vector<stored::StaleRun> StaleRunsOf(const stored::Node& node);
// Those, and the runs of the plan's services that release 0.1.0 has left without a record.
std::vector<stored::StaleRun> StaleRunsOf(const NodePlan& plan);
// A sentence without its full stop.
std::string DescribeStaleRun(const stored::StaleRun& run);

// Adds to `runs` what the effect means for the present run of `unit`, or for its process `pid` if
// that is not 0.
void TrackRun(const NodePlan& plan, const std::string& unit, uint32_t pid, const Effect& effect,
              std::vector<stored::StaleRun>& runs);

// Takes out of `runs` those to which the plan gives back all that they began with.
void DropRestoredRuns(const NodePlan& plan, std::vector<stored::StaleRun>& runs);

}  // namespace gpuform::agent
