// What becomes of a verdict on the live stack: a report, and evidence for the next verification.
#pragma once

#include "agent/verifying/verifier.h"

namespace gpuform::agent {

// The stack, its checks, and a finding for each check that failed. It sets the report's state.
v1::Report RenderVerdict(const NodePlan& plan, const Verdict& verdict);

// Saves the passes, the files' stamps and any missing baselines, so that the next verification need
// not probe or hash again. That only saves time, so a failure is only logged.
void SaveEvidence(const NodePlan& plan, const Verdict& verdict);

}  // namespace gpuform::agent
