// The commands that take a playbook.
#include <nlohmann/json.hpp>

#include "common/folder.h"
#include "controller/cli/commands.h"
#include "controller/cli/lock_view.h"
#include "controller/cli/stack_view.h"
#include "controller/cli/workspace.h"
#include "controller/sources/lock_file.h"

namespace gpuform {
namespace {

// A playbook, with a stack for every host that it is for.
struct Play {
  Playbook playbook;
  Inventory inventory;
  std::vector<Host> hosts;
  std::vector<StackSpec> stacks;
};

// Without `needs_hosts`, a missing inventory leaves only the playbook's own variables.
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
  ASSIGN_OR_RETURN(play.stacks, play.playbook.Stacks(play.hosts.empty() ? anonymous : play.hosts));
  RETURN_IF_ERROR(selected);
  return play;
}

// The lock covers every host of the playbook, so that --limit never drops a pin.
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

// Returns whether it had to.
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

// Plans the playbook on its hosts and, if `changing`, carries the plans out.
StatusOr<int> Converge(const Options& options, bool changing, Console& console) {
  ASSIGN_OR_RETURN(const Play play, LoadPlay(options, true));
  ASSIGN_OR_RETURN(const std::vector<Host> limit, play.inventory.Select(options.hosts));
  std::set<std::string> allowed;
  for (const Host& host : limit) allowed.insert(host.name);
  std::vector<Host> hosts;
  std::vector<StackSpec> stacks;
  for (size_t i = 0; i < play.hosts.size(); ++i) {
    if (!allowed.contains(play.hosts[i].name)) continue;
    hosts.push_back(play.hosts[i]);
    stacks.push_back(play.stacks[i]);
  }
  ASSIGN_OR_RETURN(const auto fleet, Connect(hosts, options, changing, console));

  const Cache cache(CacheFolder(), console.progress());
  Sources sources(cache);
  ASSIGN_OR_RETURN(const lock::File old, ReadLock(play.playbook.LockPath()));
  ASSIGN_OR_RETURN(const lock::File lock, FittingLock(play, old, options, fleet->Kinds(), sources));
  Supply supply(lock, options.locked, sources, cache);
  fleet->Plan(stacks, supply, options.replace);
  if (!changing) {
    const int status = console.Print(fleet->Reports(), View::kPlan);
    return status == 0 && options.check && fleet->ToChange() > 0 ? 4 : status;
  }

  ASSIGN_OR_RETURN(const bool agreed, console.Agree(*fleet, options.discard_local));
  if (agreed && fleet->Planned() > 0) {
    ASSIGN_OR_RETURN(const bool written, SaveLock(play, old, supply.lock()));
    if (written) console.progress().Say("wrote " + play.playbook.LockPath());
    fleet->Apply(play.playbook.MaxUnavailable(hosts.size()));
  }
  return console.Print(fleet->Reports(), View::kResult);
}

// Needs no node: it shows what the playbook, the inventory and the lock make of one host.
StatusOr<int> Explain(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Play play, LoadPlay(options, true));
  const auto host = std::find_if(play.hosts.begin(), play.hosts.end(),
                                 [&](const Host& one) { return one.name == options.explain; });
  if (host == play.hosts.end()) {
    Strings names;
    for (const Host& other : play.hosts) names.push_back(other.name);
    return Invalid("'{}' is not one of this playbook's hosts", options.explain)
        .Fix("{}", Suggest(options.explain, names));
  }
  const Cache cache(CacheFolder(), console.progress());
  Sources sources(cache);
  ASSIGN_OR_RETURN(const lock::File old, ReadLock(play.playbook.LockPath()));
  ASSIGN_OR_RETURN(const lock::File lock, FittingLock(play, old, options, {}, sources));
  Supply supply(lock, true, sources, cache);
  const StackSpec& spec = play.stacks[host - play.hosts.begin()];
  auto stack = supply.StackFor(spec, std::string(kPlatforms[0]));
  if (IdOf(stack.status()) == "artifact.missing")
    stack = supply.StackFor(spec, std::string(kPlatforms[1]));
  RETURN_IF_ERROR(stack.status());
  const Json shown = {{"host", host->name},
                      {"groups", host->groups},
                      {"playbook", play.playbook.name()},
                      {"stack", StackJson(*stack)}};
  console.Print(Printable(AsYaml(shown)), shown);
  return 0;
}

}  // namespace

StatusOr<int> Validate(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Play play, LoadPlay(options, false));
  RETURN_IF_ERROR(ReadLock(play.playbook.LockPath()).status());
  console.Print(
      Printable(Format("{} is valid{}\n", options.playbook,
                       play.hosts.empty() ? "" : " for " + Count(play.hosts.size(), "host"))),
      {{"valid", true}, {"name", play.playbook.name()}});
  return 0;
}

StatusOr<int> Lock(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Play play, LoadPlay(options, false));
  const Cache cache(CacheFolder(), console.progress());
  Sources sources(cache);
  ASSIGN_OR_RETURN(const lock::File old, ReadLock(play.playbook.LockPath()));
  const Platforms needed = options.fetch.empty() ? Platforms() : Platforms{options.fetch};
  ASSIGN_OR_RETURN(const lock::File lock, FittingLock(play, old, options, needed, sources));
  std::string environments;
  ASSIGN_OR_RETURN(const Json python,
                   SummarizePython(lock, play.stacks, needed, cache, environments));
  if (!options.fetch.empty()) {
    Supply supply(lock, options.locked, sources, cache);
    RETURN_IF_ERROR(FetchAll(play, options.fetch, supply));
  }
  ASSIGN_OR_RETURN(const bool written, SaveLock(play, old, lock));

  std::string text;
  Json toolkits = Json::array();
  for (const lock::Toolkit& toolkit : lock.toolkits()) {
    text += Format("CUDA {} is {}{}, from {}\n", toolkit.request().version(), toolkit.release(),
                   toolkit.found().empty() ? "" : " for hosts that have " + toolkit.found(),
                   toolkit.request().source());
    Json platforms = Json::object();
    for (const lock::Platform& platform : toolkit.platforms()) {
      Strings names;
      uint64_t bytes = 0;
      for (const lock::Artifact& artifact : platform.artifacts()) {
        names.push_back(artifact.component() + " " + artifact.version());
        bytes += artifact.size();
        platforms[platform.name()][artifact.component()] = artifact.version();
      }
      text += Format("  {:14}{}{}{}\n", platform.name(), Join(names), platform.unavailable(),
                     bytes == 0 ? "" : Format(" ({})", HumanBytes(bytes)));
    }
    toolkits.push_back({{"version", toolkit.request().version()},
                        {"release", toolkit.release()},
                        {"source", toolkit.request().source()},
                        {"platforms", platforms}});
  }
  const std::string path = play.playbook.LockPath();
  text += environments;
  text += written ? Format("wrote {}\n", path) : Format("{} is up to date\n", path);
  console.Print(Printable(text),
                {{"lock", path}, {"changed", written}, {"toolkits", toolkits}, {"python", python}});
  return 0;
}

StatusOr<int> Plan(const Options& options, Console& console) {
  return options.explain.empty() ? Converge(options, false, console) : Explain(options, console);
}
StatusOr<int> Apply(const Options& options, Console& console) {
  return Converge(options, true, console);
}

}  // namespace gpuform
