// The two steps of a driver's change. The first unloads the old driver and replaces its files. The
// second comes after all other steps, in an undo too: it loads what is on the disk, and proves it.
#pragma once

#include <optional>

#include "agent/resources/step.h"

namespace gpuform::agent {

StepKind DriverInstallStepKind();
StepKind DriverLoadStepKind();

// Adds both, and records the change in the next node.
Status AddDriverSteps(NodePlan& plan);

// Unset if the journal does not change the driver.
std::optional<stored::DriverSwitch> DriverSwitchOf(const stored::Journal& journal);

// Loads the new modules early in a boot, so that the host's units find them as at any other boot.
// The load step tells whether that worked.
void LoadDriverAtBoot(const Layout& layout, const stored::DriverSwitch& change);

// Lets every boot load the new driver. Call it once that is proved, just before the commit.
Status AcceptNewDriver(const Layout& layout);
// An initramfs that was built meanwhile has a copy of the load guard, which matters only if it
// holds the modules too. Call it once the guard is gone.
void RemoveGuardFromInitramfs(const Layout& layout, const stored::DriverSwitch& change);

}  // namespace gpuform::agent
