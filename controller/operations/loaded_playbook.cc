#include "controller/operations/loaded_playbook.h"

#include "common/folder.h"
#include "controller/operations/workspace.h"
#include "controller/sources/lock_file.h"
#include "controller/sources/nvidia_compat.h"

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

// The error for a playbook that takes the variable `name` from hosts, when there are none. `why` is
// the inventory's own error, if it has one.
Status NoHostsForVariable(const Options& options, const Status& why, const std::string& name) {
  const std::string inventory = options.inventory.value_or(kDefaultInventory);
  if (why.ok()) {
    return Invalid("{} has no host for {}, which takes the variable '{}' from its hosts", inventory,
                   options.playbook, Printable(name))
        .Fix("Add a host, or give the variable a default under `vars`.");
  }
  if (options.inventory || Exists(inventory)) return why;
  return Error(why).Fix(
      "{} takes the variable '{}' from it. Name one with -i, or set that under `vars`.",
      options.playbook, Printable(name));
}

}  // namespace

StatusOr<LoadedPlaybook> LoadPlaybook(const Options& options, InventoryUse use) {
  const bool needs_hosts = use == InventoryUse::kRequired;
  LoadedPlaybook loaded;
  ASSIGN_OR_RETURN(loaded.playbook, Playbook::Load(options.playbook));
  const bool has_inventory = options.inventory || Exists(kDefaultInventory);
  const auto inventory = LoadInventory(options);
  Status selected = inventory.status();
  if (inventory.ok()) {
    loaded.inventory = *inventory;
    auto hosts = inventory->Select(options.local ? Strings() : loaded.playbook.hosts());
    selected = hosts.status();
    loaded.hosts = std::move(hosts).value_or(std::vector<Host>());
  }
  for (const std::string& name : loaded.playbook.UnsetVariables()) {
    // With no inventory at all, a near miss of one of `vars` is the playbook's own fault.
    const bool is_misspelt =
        !needs_hosts && !has_inventory && ClosestMatch(name, KeysOf(loaded.playbook.variables()));
    if (loaded.hosts.empty() && !is_misspelt) return NoHostsForVariable(options, selected, name);
  }
  // An inventory that merely lies in this folder need not have this playbook's hosts.
  const bool is_optional = !needs_hosts && !options.inventory;
  if (is_optional && (inventory.ok() || !has_inventory)) selected = OkStatus();
  if (needs_hosts) RETURN_IF_ERROR(SetAsideUnresolvedHosts(loaded));
  const std::vector<Host> anonymous = {{.name = "localhost"}};
  // Any other fault in the playbook is reported before one in the inventory.
  ASSIGN_OR_RETURN(loaded.stacks,
                   loaded.playbook.Stacks(loaded.hosts.empty() ? anonymous : loaded.hosts));
  RETURN_IF_ERROR(selected);
  return loaded;
}

StatusOr<lock::File> UpdatedLock(const LoadedPlaybook& loaded, const lock::File& old,
                                 const Options& options, const Platforms& needed,
                                 Sources& sources) {
  if (const std::string branch = UnpinnedBranch(old, loaded.stacks);
      options.locked && !branch.empty()) {
    return Invalid("{} pins no full version of driver {}, and --locked forbids adding one",
                   loaded.playbook.LockPath(), branch)
        .Fix(
            "Only the hosts know what their repositories have. Apply once without --locked, or "
            "write a full version in the playbook.");
  }
  ASSIGN_OR_RETURN(
      const bool python_fits,
      options.locked ? LockCoversEnvironments(old, loaded.stacks, needed, sources.cache()) : true);
  if (options.locked && !(python_fits && LockCoversToolkits(old, loaded.stacks) &&
                          LockCoversCompat(old, loaded.stacks))) {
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
  KeepDriverPins(pins, loaded.stacks, keep_unused, lock);
  RETURN_IF_ERROR(LockCompat(loaded.stacks, sources.cache(), lock));
  if (options.upgrade) AskForNewestDrivers(loaded.stacks, lock);
  return lock;
}

StatusOr<bool> SaveLock(const LoadedPlaybook& loaded, const lock::File& old,
                        const lock::File& lock) {
  if (lock.SerializeAsString() == old.SerializeAsString()) return false;
  RETURN_IF_ERROR(WriteLock(loaded.playbook.LockPath(), lock));
  return true;
}

}  // namespace gpuform::controller
