// Keeps anything but gpuform from loading the driver while that changes. Any program that uses
// CUDA would otherwise load whichever module is on the disk at that moment, and so would a boot.
//
// The guard is a file of modprobe's, on the disk. A trial of the new driver masks it with a file
// in /run, which ends with the boot. So a host that the new driver brings down comes up without it.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"

namespace gpuform::agent {

// Durable. It is in force even during a trial.
Status GuardAgainstLoads(const Layout& layout);

// Lets the modules load until the next boot, and has the kernel reboot if it panics.
Status BeginDriverTrial(const Layout& layout);
// Whether the new driver may have been loaded in this boot.
bool IsDriverOnTrial(const Layout& layout);
// For when the new driver is unloaded again, or proved. Safe to repeat.
void EndDriverTrial(const Layout& layout);

// Durable, and safe to repeat.
Status RemoveLoadGuard(const Layout& layout);

}  // namespace gpuform::agent
