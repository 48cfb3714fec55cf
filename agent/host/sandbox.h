// Runs a probe in a fresh copy of the agent, with a deadline and a scratch folder, as the user that
// identity.h chooses. So a vendor's library or a user's file cannot crash or hang the agent.
#pragma once

#include <functional>
#include <string>

#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// The agent's hidden subcommand, which must call ServeProbe.
inline constexpr char kProbeCommand[] = "probe";

// A probe that crashes fails; one that cannot start or runs out of time is unknown.
probe::Result RunInSandbox(const probe::Request& request);

// The child's side. `run` is called without privileges, in the scratch folder.
int ServeProbe(const std::function<probe::Result(const probe::Request&)>& run);

probe::Result ProbeResult(v1::Check::Result result, const std::string& evidence);

}  // namespace gpuform::agent
