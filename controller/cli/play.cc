#include "controller/cli/play.h"

#include "common/folder.h"
#include "controller/cli/workspace.h"
#include "controller/sources/lock_file.h"

namespace gpuform::controller {
namespace {

// Fails if that leaves no host.
Status SetRefusedAside(Play& play) {
  for (const Host& host : play.hosts) {
    if (const Status usable = play.playbook.CheckVariables(host); !usable.ok())
      play.refused.emplace(host.name, usable);
  }
  std::erase_if(play.hosts, [&](const Host& host) { return play.refused.contains(host.name); });
  return play.hosts.empty() && !play.refused.empty() ? play.refused.begin()->second : OkStatus();
}

}  // namespace

StatusOr<Play> LoadPlay(const Options& options, bool needs_hosts) {
  Play play;
  ASSIGN_OR_RETURN(play.playbook, Playbook::Load(options.playbook));
  const std::vector<Host> anonymous = {{.name = "localhost"}};
  Status selected;
  if (needs_hosts || options.inventory || Exists(kDefaultInventory)) {
    auto inventory = LoadInventory(options);
    if (inventory.ok()) play.inventory = *inventory;
    auto hosts = inventory.ok()
                     ? play.inventory.Select(options.local ? Strings() : play.playbook.hosts())
                     : inventory.status();
    // An inventory that merely lies in this folder need not have this playbook's hosts.
    if (needs_hosts || options.inventory || !inventory.ok()) selected = hosts.status();
    play.hosts = std::move(hosts).value_or(std::vector<Host>());
  }
  if (needs_hosts) RETURN_IF_ERROR(SetRefusedAside(play));
  ASSIGN_OR_RETURN(play.stacks, play.playbook.Stacks(play.hosts.empty() ? anonymous : play.hosts));
  RETURN_IF_ERROR(selected);
  return play;
}

StatusOr<lock::File> FittingLock(const Play& play, const lock::File& old, const Options& options,
                                 const Platforms& needed, Sources& sources) {
  ASSIGN_OR_RETURN(
      const bool python_fits,
      options.locked ? LockAnswersPython(old, play.stacks, needed, sources.cache()) : true);
  if (options.locked && !(python_fits && LockAnswers(old, play.stacks))) {
    return Invalid(
               "{} {}, and --locked forbids changing that", play.playbook.LockPath(),
               old.lock_version() == 0 ? "does not exist" : "does not fit the playbook any more")
        .Fix("Run `gpuform lock {}`.", options.playbook);
  }
  // A pin that these hosts do not use may be another inventory's.
  const bool keep_unused = options.locked || play.playbook.uses_variables();
  const lock::File& pins = options.upgrade ? lock::File::default_instance() : old;
  ASSIGN_OR_RETURN(lock::File lock, UpdateLock(pins, play.stacks, sources, keep_unused));
  RETURN_IF_ERROR(LockPython(pins, play.stacks, needed, keep_unused, sources, lock));
  return lock;
}

StatusOr<bool> SaveLock(const Play& play, const lock::File& old, const lock::File& lock) {
  if (lock.SerializeAsString() == old.SerializeAsString()) return false;
  RETURN_IF_ERROR(WriteLock(play.playbook.LockPath(), lock));
  return true;
}

Status FetchAll(const Play& play, const std::string& platform, Supply& supply) {
  std::set<std::string> hashes;
  std::set<std::string> wheels;
  for (const StackSpec& spec : play.stacks) {
    ASSIGN_OR_RETURN(const v1::Stack stack, supply.StackFor(spec, platform));
    for (const v1::Toolkit& toolkit : stack.toolkits()) {
      for (const v1::Artifact& artifact : toolkit.artifacts()) hashes.insert(artifact.sha256());
    }
    for (const v1::Python& python : stack.python()) {
      if (python.as_found()) continue;
      wheels.insert(python.installer().sha256());
      for (const v1::Wheel& wheel : python.wheels()) wheels.insert(wheel.sha256());
    }
  }
  supply.Fetch(wheels);
  for (const std::string& sha256 : wheels) RETURN_IF_ERROR(supply.PathOf(sha256).status());
  supply.Fetch(hashes);
  supply.Describe(hashes);
  for (const std::string& sha256 : hashes) {
    RETURN_IF_ERROR(supply.PathOf(sha256).status());
    RETURN_IF_ERROR(supply.ContentsOf(sha256).status());
  }
  return OkStatus();
}

}  // namespace gpuform::controller
