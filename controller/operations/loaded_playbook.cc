#include "controller/operations/loaded_playbook.h"

#include "common/folder.h"
#include "controller/operations/workspace.h"
#include "controller/sources/lock_file.h"

namespace gpuform::controller {
namespace {

// Moves the hosts with an unresolved variable to `refused`. Fails if that leaves no host.
Status SetAsideUnresolvedHosts(LoadedPlaybook& loaded) {
  for (const Host& host : loaded.hosts) {
    if (const Status usable = loaded.playbook.CheckVariables(host); !usable.ok())
      loaded.refused.emplace(host.name, usable);
  }
  std::erase_if(loaded.hosts, [&](const Host& host) { return loaded.refused.contains(host.name); });
  return loaded.hosts.empty() && !loaded.refused.empty() ? loaded.refused.begin()->second
                                                         : OkStatus();
}

}  // namespace

StatusOr<LoadedPlaybook> LoadPlaybook(const Options& options, InventoryUse use) {
  const bool needs_hosts = use == InventoryUse::kRequired;
  LoadedPlaybook loaded;
  ASSIGN_OR_RETURN(loaded.playbook, Playbook::Load(options.playbook));
  const std::vector<Host> anonymous = {{.name = "localhost"}};
  // A fault in the playbook is reported before one in the inventory.
  Status selected;
  if (needs_hosts || options.inventory || Exists(kDefaultInventory)) {
    auto inventory = LoadInventory(options);
    if (inventory.ok()) loaded.inventory = *inventory;
    auto hosts = inventory.ok()
                     ? loaded.inventory.Select(options.local ? Strings() : loaded.playbook.hosts())
                     : inventory.status();
    // An inventory that merely lies in this folder need not have this playbook's hosts.
    if (needs_hosts || options.inventory || !inventory.ok()) selected = hosts.status();
    loaded.hosts = std::move(hosts).value_or(std::vector<Host>());
  }
  if (needs_hosts) RETURN_IF_ERROR(SetAsideUnresolvedHosts(loaded));
  ASSIGN_OR_RETURN(loaded.stacks,
                   loaded.playbook.Stacks(loaded.hosts.empty() ? anonymous : loaded.hosts));
  RETURN_IF_ERROR(selected);
  return loaded;
}

StatusOr<lock::File> UpdatedLock(const LoadedPlaybook& loaded, const lock::File& old,
                                 const Options& options, const Platforms& needed,
                                 Sources& sources) {
  ASSIGN_OR_RETURN(
      const bool python_fits,
      options.locked ? LockCoversEnvironments(old, loaded.stacks, needed, sources.cache()) : true);
  if (options.locked && !(python_fits && LockCoversToolkits(old, loaded.stacks))) {
    return Invalid(
               "{} {}, and --locked forbids changing that", loaded.playbook.LockPath(),
               old.lock_version() == 0 ? "does not exist" : "does not fit the playbook any more")
        .Fix("Run `gpuform lock {}`.", options.playbook);
  }
  // A pin that these hosts do not use may be another inventory's.
  const bool keep_unused = options.locked || loaded.playbook.uses_variables();
  const lock::File& pins = options.upgrade ? lock::File::default_instance() : old;
  ASSIGN_OR_RETURN(lock::File lock, UpdateLock(pins, loaded.stacks, sources, keep_unused));
  RETURN_IF_ERROR(LockPython(pins, loaded.stacks, needed, keep_unused, sources, lock));
  return lock;
}

StatusOr<bool> SaveLock(const LoadedPlaybook& loaded, const lock::File& old,
                        const lock::File& lock) {
  if (lock.SerializeAsString() == old.SerializeAsString()) return false;
  RETURN_IF_ERROR(WriteLock(loaded.playbook.LockPath(), lock));
  return true;
}

}  // namespace gpuform::controller
