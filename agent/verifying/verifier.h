// Runs a plan's checks. A probe's earlier pass is reused only if every file that it used, and
// every file of its toolkit, has the same inode as then.
#pragma once

#include <functional>

#include "agent/diagnose/failed_checks.h"
#include "agent/resources/checklist.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

struct Verdict {
  // No check failed or is unknown, other than those that are waived.
  bool Passed(const Waivers& waivers) const;

  std::vector<v1::Check> checks;
  // Replaces the earlier evidence.
  std::vector<stored::Evidence> evidence;
  // There was no reusable evidence for some probe.
  bool had_gaps = false;
};

Verdict Verify(const NodePlan& plan, VerifyPhase phase,
               const std::vector<stored::Evidence>& earlier, const Progress& progress);

// The live stack and its services.
Verdict VerifyAll(const NodePlan& plan, const std::vector<stored::Evidence>& earlier,
                  const Progress& progress);

// The same, but a smoke request that would have to be sent is left out.
Verdict VerifyUnattended(const NodePlan& plan, const std::vector<stored::Evidence>& earlier);

// Only the checks of the live stack that need no probe.
Verdict CompareFiles(const NodePlan& plan);

// Like VerifyAll without running anything: a probe that would have to run is left out.
Verdict RecallEvidence(const NodePlan& plan, const std::vector<stored::Evidence>& earlier);

}  // namespace gpuform::agent
