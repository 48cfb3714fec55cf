// Runs of apt or dnf as steps. What they do cannot be taken back, so their undo only completes a
// run that was cut short, and they get a journal of their own, outside the transaction.
#pragma once

#include <chrono>

#include "agent/resources/step.h"

namespace gpuform::agent {

StepKind PackageStepKind();

// Waits for the package manager's lock for at most `patience`, and returns the steps for `orders`.
// Refuses if an order would now do something else than was planned.
StatusOr<std::vector<stored::Action>> PreparePackageSteps(const PackageManager& manager,
                                                          const std::vector<SimulatedOrder>& orders,
                                                          std::chrono::seconds patience,
                                                          const Progress& progress);

}  // namespace gpuform::agent
