// The watch's heavy work is done in children, so that the daemon stays small and quick.
#pragma once

#include "agent/host/layout.h"

namespace gpuform::agent {

// The agent's hidden subcommand, which must call ServeWatchJob.
inline constexpr char kWatchJobCommand[] = "watch-job";

// Reads a watch.Job on standard input, and writes a watch.Answer. Returns the exit status.
int ServeWatchJob(const Layout& layout);

}  // namespace gpuform::agent
