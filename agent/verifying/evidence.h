// Turns a verdict on the live stack into a report, and saves it as evidence for the next one.
#pragma once

#include "agent/verifying/verifier.h"

namespace gpuform::agent {

// A report with the stack, its checks, a finding for each check that failed, and the node's state.
v1::Report RenderVerdict(const NodePlan& plan, const Verdict& verdict);

// Saves the passes, the files' stamps and any missing baselines, so that the next verification need
// not probe or hash again. That only saves time, so a failure is only logged.
void SaveEvidence(const NodePlan& plan, const Verdict& verdict);

}  // namespace gpuform::agent
