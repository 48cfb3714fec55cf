// Runs a trial: really imports and loads what a subject would, and records what the loader did.
// It runs a user's code, so only a child that is isolated may call it (agent/host/isolation.h).
#pragma once

#include "common/status.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// Takes the steps of `trial` in order, and fills in their results. Steps share a process while they
// work, so that torch is imported once. One that fails there is tried again by itself. Fails if
// `interpreter`, the Python for the steps that need one, cannot be started.
Status RunTrial(const facts::Job& job, const std::string& interpreter, facts::Trial& trial);

// How long a whole trial may take, in steps' deadlines. Steps that find no time left are not run.
inline constexpr uint32_t kStepDeadlinesPerTrial = 3;

}  // namespace gpuform::agent
