// A playbook with its hosts and its lock, as every command that takes one loads it.
#pragma once

#include "controller/cli/options.h"
#include "controller/sources/supply.h"

namespace gpuform::controller {

// A playbook, with a stack for every host that it is for.
struct Play {
  Playbook playbook;
  Inventory inventory;
  std::vector<Host> hosts;
  std::vector<StackSpec> stacks;
  // Its hosts that are not in `hosts`, since a variable that it uses is unresolved for them.
  std::map<std::string, Status> refused;
};

// Without `needs_hosts`, a missing inventory leaves only the playbook's own variables, and a host
// that would be refused is an error: a lock or a bundle must not leave it out in silence.
StatusOr<Play> LoadPlay(const Options& options, bool needs_hosts);

// The lock covers every host of the playbook, so that --limit never drops a pin.
StatusOr<lock::File> FittingLock(const Play& play, const lock::File& old, const Options& options,
                                 const Platforms& needed, Sources& sources);
// Returns whether it had to.
StatusOr<bool> SaveLock(const Play& play, const lock::File& old, const lock::File& lock);

// Gets everything that the play's stacks need on `platform` into the download cache.
Status FetchAll(const Play& play, const std::string& platform, Supply& supply);

}  // namespace gpuform::controller
