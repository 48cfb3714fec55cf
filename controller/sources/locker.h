// Locks toolkits: turns each request of a playbook into an entry of the lock, which has an exact
// release and its archives for every platform.
#pragma once

#include <vector>

#include "controller/playbook/playbook.h"
#include "controller/sources/source.h"

namespace gpuform::controller {

// Whether `lock` has an entry for every toolkit of `stacks` that needs archives.
bool LockCoversToolkits(const lock::File& lock, const std::vector<StackSpec>& stacks);

// Returns a lock with an entry for every toolkit of `stacks`, and none for environments. It keeps
// each release and hash of `old` that still applies, and contacts a source only for a request that
// `old` lacks. With `keep_unused`, entries that no stack asks for stay too.
StatusOr<lock::File> UpdateLock(const lock::File& old, const std::vector<StackSpec>& stacks,
                                Sources& sources, bool keep_unused = false);

// Returns the entry for exactly this request, or null. `found` is empty, or an InstalledReleaseKey.
const lock::Toolkit* FindLockEntry(const lock::File& lock, const lock::Request& request,
                                   const std::string& found = "");

// Identifies a release that a host has already, as lock::Toolkit's `found` holds it.
std::string InstalledReleaseKey(const v1::FoundRelease& found);
// Makes an entry for `request` from the update that a host has already, so that missing components
// can be added to it without mixing updates. Its cuDNN and NCCL are those that `lock` pins.
StatusOr<lock::Toolkit> LockInstalledRelease(const lock::Request& request,
                                             const v1::FoundRelease& found, Source& source,
                                             const lock::File& lock = {});

}  // namespace gpuform::controller
