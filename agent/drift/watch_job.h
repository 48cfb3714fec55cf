// The child's side of the watch's jobs. Scans and repairs run in child processes, so that the
// daemon stays small and keeps answering.
#pragma once

#include "agent/host/layout.h"

namespace gpuform::agent {

// The agent's hidden subcommand, which must call ServeWatchJob.
inline constexpr char kWatchJobCommand[] = "watch-job";

// Reads a watch.Job from standard input, does it, and writes a watch.Answer to standard output.
// Returns the exit status.
int ServeWatchJob(const Layout& layout);

}  // namespace gpuform::agent
