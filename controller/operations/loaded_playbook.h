// A playbook with its hosts, as every command that takes one loads it.
#pragma once

#include "controller/operations/options.h"
#include "controller/sources/artifact_provider.h"

namespace gpuform::controller {

struct LoadedPlaybook {
  Playbook playbook;
  Inventory inventory;
  // The hosts that the playbook is for, whatever --limit says, and the stack of each. With no
  // inventory there is no host, and one stack, made from the playbook's own variables.
  std::vector<Host> hosts;
  std::vector<StackSpec> stacks;
  // The hosts that are left out of `hosts` because a variable is unresolved for them, with why.
  std::map<std::string, Status> refused;
};

enum class InventoryUse {
  // The command goes to hosts. One with an unresolved variable is set aside in `refused`.
  kRequired,
  // The inventory may be missing. An unresolved variable is an error, since a lock or a bundle must
  // not leave a host out in silence.
  kOptional,
};

StatusOr<LoadedPlaybook> LoadPlaybook(const Options& options, InventoryUse use);

// Returns `old` with whatever the playbook needs added for the platforms in `needed`. It covers
// every host of the playbook, so that --limit never drops a pin. Under --locked, a lock that does
// not fit is an error. Writes nothing.
StatusOr<lock::File> UpdatedLock(const LoadedPlaybook& loaded, const lock::File& old,
                                 const Options& options, const Platforms& needed, Sources& sources);
// Writes `lock` beside the playbook if it differs from `old`, and returns whether it did.
StatusOr<bool> SaveLock(const LoadedPlaybook& loaded, const lock::File& old,
                        const lock::File& lock);

}  // namespace gpuform::controller
