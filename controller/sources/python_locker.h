// Keeps a lock's Python entries in step with the environments of a playbook.
#pragma once

#include "controller/playbook/playbook.h"
#include "controller/sources/environment_locker.h"

namespace gpuform::controller {

// The stack's environments, without the `as_found` ones, which are not locked.
std::vector<PythonSpec> EnvironmentsToLock(const StackSpec& stack);

// Returns the entry for exactly this environment. Null if there is none, or if a wheel on the
// controller has changed since it was locked. Uses no network.
StatusOr<const lock::Python*> FindLockEntry(const lock::File& lock, const PythonSpec& spec,
                                            const Cache& cache);

// Whether `lock` has an entry for each environment of `stacks`, with no `needed` platform deferred.
StatusOr<bool> LockCoversEnvironments(const lock::File& lock, const std::vector<StackSpec>& stacks,
                                      const Platforms& needed, const Cache& cache);

// Adds such entries to `lock`, keeping every version and hash of `old` that still applies. With
// `keep_unused`, entries of `old` that no stack asks for stay too.
Status LockPython(const lock::File& old, const std::vector<StackSpec>& stacks,
                  const Platforms& needed, bool keep_unused, Sources& sources, lock::File& lock);

}  // namespace gpuform::controller
