// Runs a probe in a fresh copy of the agent, with a deadline and a scratch folder, as the user that
// identity.h chooses. So a vendor's library or a user's file cannot crash or hang the agent.
#pragma once

#include <functional>
#include <string>

#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// The agent's hidden subcommand, which must call ServeProbe.
inline constexpr char kProbeCommand[] = "probe";
// Set for that subcommand when it is started from inside a sandbox, so that it makes no second one.
inline constexpr char kEnteredVariable[] = "GPUFORM_PROBE_ENTERED";

// Runs the probe and waits for it. A probe that crashes gives FAIL. One that cannot start or runs
// out of time gives UNKNOWN, with the reason NO_ANSWER.
probe::Result RunInSandbox(const probe::Request& request);

// The child's side: reads the request from standard input, drops its privileges, calls `run` in the
// scratch folder, and writes the result. Returns the exit status.
int ServeProbe(const std::function<probe::Result(const probe::Request&)>& run);

// Makes a result whose evidence is printable.
probe::Result ProbeResult(v1::Check::Result result, const std::string& evidence);

}  // namespace gpuform::agent
