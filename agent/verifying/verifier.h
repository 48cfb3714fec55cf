// Runs a plan's checks. Some are settled by the plan itself; the others need a probe, which
// compiles, loads or sends something. A probe's pass is kept as evidence, and reused as long as
// every file that it used, and every file of its toolkit, has the same inode as then.
#pragma once

#include <functional>

#include "agent/diagnose/failed_checks.h"
#include "agent/resources/checklist.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// The results of one verification.
struct Verdict {
  // Whether no check failed or is unknown, other than those that are waived.
  bool Passed(const Waivers& waivers) const;

  std::vector<v1::Check> checks;
  // What the next verification may reuse. It replaces the earlier evidence.
  std::vector<stored::Evidence> evidence;
  // There was no reusable evidence for some probe.
  bool had_gaps = false;
};

// Runs the checks of one phase of a change. `progress` may be null, and gets a line only if some
// probe has to run.
Verdict Verify(const NodePlan& plan, VerifyPhase phase,
               const std::vector<stored::Evidence>& earlier, const ProgressCallback& progress);

// Runs the checks of the live stack and its services.
Verdict VerifyAll(const NodePlan& plan, const std::vector<stored::Evidence>& earlier,
                  const ProgressCallback& progress);

// Like VerifyAll, but a smoke request that would have to be sent is reported as skipped.
Verdict VerifyUnattended(const NodePlan& plan, const std::vector<stored::Evidence>& earlier);

// Runs only the checks of the live stack that need no probe.
Verdict CompareFiles(const NodePlan& plan);

// Like VerifyAll without running anything: a probe that would have to run is left out.
Verdict RecallEvidence(const NodePlan& plan, const std::vector<stored::Evidence>& earlier);

}  // namespace gpuform::agent
