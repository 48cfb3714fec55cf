// Proves the driver and the GPUs by using them.
#pragma once

#include "agent/diagnose/finding_set.h"
#include "agent/doctor/jobs.h"

namespace gpuform::agent {

// Loads the driver's library in a new process, and then runs a small kernel on every idle GPU.
// `nvrtcs` are the NVRTCs at hand, each as the files to load in order. Does nothing where probes
// may not run, or `findings` shows already that the driver is broken.
void ProbeGpus(const JobRunner& runner, const std::vector<Strings>& nvrtcs, FindingSet& findings);

}  // namespace gpuform::agent
