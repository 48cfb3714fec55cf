// Turns what a playbook asks for into exact artifacts.
#pragma once

#include <vector>

#include "controller/playbook/playbook.h"
#include "controller/sources/source.h"

namespace gpuform::controller {

// Whether `lock` answers each request of `stacks`.
bool LockAnswers(const lock::File& lock, const std::vector<StackSpec>& stacks);

// A lock that does. It keeps every release and hash in `old` that still applies, and asks a source
// only about requests that `old` does not answer. With `keep_unused` it drops none.
StatusOr<lock::File> UpdateLock(const lock::File& old, const std::vector<StackSpec>& stacks,
                                Sources& sources, bool keep_unused = false);

// Null if the lock has no answer to it.
const lock::Toolkit* FindAnswer(const lock::File& lock, const lock::Request& request,
                                const std::string& found = "");

// The `found` of the answer for a host that has this release.
std::string FoundKey(const v1::FoundRelease& found);
// Answers `request` from the release that a host has already.
StatusOr<lock::Toolkit> AnswerForHost(const lock::Request& request, const v1::FoundRelease& found,
                                      Source& source);

}  // namespace gpuform::controller
