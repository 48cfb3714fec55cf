// Takes and undoes the steps of a journal, each by the hooks of its kind. The caller holds the
// node's lock.
#pragma once

#include "agent/resources/step.h"

namespace gpuform::agent {

// Puts `steps` into `journal`, in the order in which they are to be taken.
Status AddSteps(std::vector<stored::Action> steps, stored::Journal& journal);

// Takes the steps, and stops at the first that fails. After success they survive a power cut.
// The journal must have been stored first. `activity` is shown once the services have stopped.
Status TakeSteps(const stored::Journal& journal, const StepContext& context,
                 const std::string& activity = "");

// Durably undoes whichever steps were taken. One that cannot be undone does not stop the others,
// and the first error is returned. Safe to repeat, and to cut short anywhere.
Status UndoSteps(const stored::Journal& journal, const StepContext& context);

// Whether some step cannot be undone until the boot has ended.
bool MustWaitForBoot(const stored::Journal& journal);

// Goes on after TakeSteps has asked for a reboot, and the host has had it.
Status FinishStepsAfterBoot(const stored::Journal& journal, const StepContext& context);

}  // namespace gpuform::agent
