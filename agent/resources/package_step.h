// Runs of apt or dnf, as steps. Such a run cannot be undone, so its undo only completes a run that
// was interrupted. These steps get a journal of their own, outside the transaction.
#pragma once

#include <chrono>

#include "agent/resources/step.h"

namespace gpuform::agent {

StepKind PackageStepKind();

// Waits until no other process holds the package manager's lock.
Status AwaitPackageLock(const PackageManager& manager, std::chrono::seconds lock_timeout,
                        const ProgressCallback& progress);

// Waits up to `lock_timeout` for the package manager's lock, and returns the steps for `orders`.
// Refuses if an order would no longer do what was planned.
StatusOr<std::vector<stored::Action>> PreparePackageSteps(const PackageManager& manager,
                                                          const std::vector<SimulatedOrder>& orders,
                                                          std::chrono::seconds lock_timeout,
                                                          const ProgressCallback& progress);

}  // namespace gpuform::agent
