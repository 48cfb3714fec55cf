// The commands that ask hosts about drift, and that suspend its repair.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "controller/cli/commands.h"
#include "controller/cli/drift_edits.h"
#include "controller/cli/drift_view.h"
#include "controller/cli/workspace.h"
#include "controller/playbook/duration.h"
#include "controller/transport/drift_client.h"

namespace gpuform::controller {
namespace {

using Question = std::function<StatusOr<v1::NodeState>(DriftClient)>;

StatusOr<std::vector<Host>> Selected(const Options& options) {
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  return inventory.Select(options.hosts);
}

StatusOr<std::vector<HostState>> Ask(const std::vector<Host>& hosts, const Question& question,
                                     const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const auto fleet, Connect(hosts, options, false, console));
  std::vector<HostState> states(hosts.size());
  fleet->ForEach([&](Fleet::Member& member, Progress::Task&) {
    ASSIGN_OR_RETURN(states[&member - fleet->members().data()].state,
                     question(DriftClient(*member.agent)));
    return OkStatus();
  });
  for (size_t i = 0; i < hosts.size(); ++i) {
    const Fleet::Member& member = fleet->members()[i];
    states[i].host = member.host.name;
    states[i].answered = member.agent != nullptr;
    if (!member.agent) *states[i].state.mutable_report() = member.report;
  }
  return states;
}

StatusOr<std::vector<HostState>> Look(const std::vector<Host>& hosts, const Options& options,
                                      Console& console) {
  return Ask(
      hosts, [&](DriftClient node) { return node.Look(options.drift.deep); }, options, console);
}

}  // namespace

StatusOr<int> ShowDrift(const Options& options, Console& console) {
  if (options.drift.watch) return WatchDrift(options, console);
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, Selected(options));
  ASSIGN_OR_RETURN(const auto states, Look(hosts, options, console));
  console.Print(DriftText(states, UsesColor(STDOUT_FILENO)), DriftsJson(states));
  return DriftStatus(states);
}

StatusOr<int> AcceptDrift(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, Selected(options));
  if (hosts.size() != 1 || (options.hosts.empty() && !options.local))
    return Invalid("drift accept takes one host").Fix("Name the one that has the hotfix.");
  ASSIGN_OR_RETURN(const auto states, Look(hosts, options, console));
  const HostState& only = states.front();
  if (only.state.drifts().empty() && DriftStatus(states) != 0) {
    console.Print(DriftText(states, UsesColor(STDOUT_FILENO)), DriftsJson(states));
    return DriftStatus(states);
  }
  return PrintEdits(only, options.playbook, console);
}

StatusOr<int> HoldHosts(const Options& options, Console& console) {
  const DriftOptions& given = options.drift;
  if (options.hosts.empty() && !options.local)
    return Invalid("hold needs the hosts to hold").Fix("Name them, or write `all`.");
  if (!given.release && given.duration.empty())
    return Invalid("a hold must end").Fix("Add --for 2h, or --release to lift one.");
  const auto seconds = given.release ? 0 : ParseSeconds(given.duration);
  if (!seconds)
    return Invalid("--for takes a time such as 30m or 2h, up to 168h, not '{}'", given.duration);
  v1::HoldRequest request;
  request.set_seconds(*seconds);
  request.set_actor(Actor());
  request.set_reason(Printable(given.reason));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, Selected(options));
  const Question hold = [&](DriftClient node) { return node.Hold(request); };
  ASSIGN_OR_RETURN(const auto states, Ask(hosts, hold, options, console));
  std::string text;
  std::vector<HostReport> unheard;
  for (const auto& [host, state, answered] : states) {
    if (!answered) {
      unheard.push_back({host, state.report()});
      continue;
    }
    text += Format("{}: {}{}\n", host, state.has_hold() ? HoldText(state.hold()) : "not held",
                   state.policy().repair() ? "" : " (its playbook only reports drift)");
  }
  console.Print(text + RenderText(unheard, View::kStatus, UsesColor(STDOUT_FILENO)),
                DriftsJson(states));
  return ExitStatus(unheard, View::kStatus);
}

}  // namespace gpuform::controller
