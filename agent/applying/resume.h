// Sees a change of the driver to its end with no controller: it reboots for it, goes on with it
// after the boot, and undoes it if its agent dies or the host goes down.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"

namespace gpuform::agent {

// For the early boot unit. If a change awaits this boot, it records the attempt and only then loads
// the new driver, so that the next boot knows of a panic. Returns whether the journal is that of a
// driver's change, which is then left to WatchDriverChange.
bool PrepareResumeAtBoot(const Layout& layout);

// Does what the journal calls for next, if the node's lock is free. That is never a reboot.
enum class ResumeResult { kNothingLeft, kBusy, kNeedsReboot, kUndoFailed };
StatusOr<ResumeResult> ResumeDriverChange(const Layout& layout);

// The main function of gpuform-resume.service. It returns once no change of the driver is left, or
// once an undo has failed.
Status WatchDriverChange(const Layout& layout);

}  // namespace gpuform::agent
