// The commands that take a playbook.
#include <nlohmann/json.hpp>

#include "controller/cli/carry_out.h"
#include "controller/cli/commands.h"
#include "controller/cli/lock_view.h"
#include "controller/cli/play.h"
#include "controller/cli/stack_view.h"
#include "controller/cli/workspace.h"
#include "controller/sources/lock_file.h"

namespace gpuform::controller {
namespace {

// Plans the playbook on its hosts and, if `changing`, carries the plans out.
StatusOr<int> Converge(const Options& options, bool changing, Console& console) {
  ASSIGN_OR_RETURN(const Play play, LoadPlay(options, true));
  ASSIGN_OR_RETURN(const std::vector<Host> limit, play.inventory.Select(options.hosts));
  std::map<std::string, size_t> places;
  for (const Host& host : play.hosts) places.emplace(host.name, places.size());
  std::vector<Host> hosts;
  std::vector<StackSpec> stacks;
  for (const Host& host : limit) {
    const auto place = places.find(host.name);
    if (place == places.end() && !play.refused.contains(host.name)) continue;
    hosts.push_back(host);
    stacks.push_back(place == places.end() ? StackSpec() : play.stacks[place->second]);
  }
  ASSIGN_OR_RETURN(const auto fleet, Connect(hosts, options, changing, console));
  for (Fleet::Member& member : fleet->members()) {
    const auto refusal = play.refused.find(member.host.name);
    if (member.agent && refusal != play.refused.end()) fleet->Drop(member, refusal->second);
  }

  const Cache cache(CacheFolder(), console.progress());
  Sources sources(cache);
  ASSIGN_OR_RETURN(const lock::File old, ReadLock(play.playbook.LockPath()));
  ASSIGN_OR_RETURN(const lock::File lock, FittingLock(play, old, options, fleet->Kinds(), sources));
  Supply supply(lock, options.locked, sources, cache);
  fleet->Plan(stacks, supply, options.replace);
  Errand errand = {.verb = kApplyVerb, .inventory = play.inventory.hosts, .play = &play};
  if (!changing) {
    ASSIGN_OR_RETURN(const int status, ShowPlan(*fleet, errand, options, console));
    return status == 0 && options.check && fleet->ToChange() > 0 ? 4 : status;
  }
  errand.on_consent = [&] {
    ASSIGN_OR_RETURN(const bool written, SaveLock(play, old, supply.lock()));
    if (written) console.progress().Say("wrote " + play.playbook.LockPath());
    return OkStatus();
  };
  ASSIGN_OR_RETURN(const Outcome outcome, CarryOut(*fleet, errand, options, console));
  return PrintOutcome(outcome, console);
}

// Needs no node: it shows what the playbook, the inventory and the lock make of one host.
StatusOr<int> Explain(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Play play, LoadPlay(options, true));
  if (play.refused.contains(options.explain)) return play.refused.at(options.explain);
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

}  // namespace gpuform::controller
