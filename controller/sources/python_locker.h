// Turns what a playbook asks of its Python environments into exact wheels, and gets them again.
#pragma once

#include "controller/playbook/playbook.h"
#include "controller/sources/python_answer.h"

namespace gpuform::controller {

// Its environments but for those that are `as_found`, which have no place in a lock.
std::vector<PythonSpec> EnvironmentsToLock(const StackSpec& stack);

// Null if the lock has no answer to it, or a wheel on the controller has changed since. It uses no
// network.
StatusOr<const lock::Python*> FindAnswer(const lock::File& lock, const PythonSpec& spec,
                                         const Cache& cache);

// Whether `lock` answers each environment of `stacks`, with none of `needed` put off.
StatusOr<bool> LockAnswersPython(const lock::File& lock, const std::vector<StackSpec>& stacks,
                                 const Platforms& needed, const Cache& cache);

// Adds such answers to `lock`, keeping every version and hash in `old` that still applies.
// With `keep_unused`, no answer of
// `old` to an environment with another request is dropped.
Status LockPython(const lock::File& old, const std::vector<StackSpec>& stacks,
                  const Platforms& needed, bool keep_unused, Sources& sources, lock::File& lock);

}  // namespace gpuform::controller
