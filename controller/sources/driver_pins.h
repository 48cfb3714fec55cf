// The lock's entries for the driver. A branch that comes from packages is pinned from what the
// nodes offer, since only they know their repositories.
#pragma once

#include <vector>

#include "controller/playbook/playbook.h"

namespace gpuform::controller {

lock::DriverRequest DriverRequestOf(const v1::Driver& driver);
// Whether the stack names a branch from packages, whose full version only nodes can give.
bool NamesPackagedBranch(const v1::Stack& stack);

// Returns the entry that applies to `host`, or null. With no host, only the usual entry does.
const lock::Driver* FindDriverPin(const lock::File& lock, const lock::DriverRequest& request,
                                  const std::string& host = "");

// Copies to `lock` the entries of `old` that a stack asks for, or all with `keep_unused`.
void KeepDriverPins(const lock::File& old, const std::vector<StackSpec>& stacks, bool keep_unused,
                    lock::File& lock);
// Has the next PinOfferedDrivers take the newest version of each branch that `stacks` name.
void AskForNewestDrivers(const std::vector<StackSpec>& stacks, lock::File& lock);
// The first branch of `stacks` for which `lock` has no full version. Empty if there is none.
std::string UnpinnedBranch(const lock::File& lock, const std::vector<StackSpec>& stacks);

// One node's Plan.needs_driver.
struct DriverOffer {
  std::string host;
  // Full versions, the best first.
  Strings versions;
};

// Pins the version that most hosts offer, and the best of their own for the hosts that lack it. Of
// versions that as many offer, the one that they rank best wins, so that hosts keep what they have.
// Versions that do not fit `request` are ignored. `lock` must have no version for `request` yet.
void PinOfferedDrivers(const lock::DriverRequest& request, std::vector<DriverOffer> offers,
                       lock::File& lock);

}  // namespace gpuform::controller
