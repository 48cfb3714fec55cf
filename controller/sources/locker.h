// Turns what a playbook asks for into exact artifacts.
#pragma once

#include <vector>

#include "controller/playbook/playbook.h"
#include "controller/sources/source.h"

namespace gpuform {

// Whether `lock` answers each request of `stacks`, and no other.
bool LockFits(const lock::File& lock, const std::vector<StackSpec>& stacks);

// A lock that fits. It keeps every release and hash in `old` that still applies, and asks a source
// only about requests that `old` does not answer.
StatusOr<lock::File> UpdateLock(const lock::File& old, const std::vector<StackSpec>& stacks,
                                Sources& sources);

// Null if the lock has no answer to it.
const lock::Toolkit* FindAnswer(const lock::File& lock, const lock::Request& request);

}  // namespace gpuform
