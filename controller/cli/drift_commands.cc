// The commands that ask hosts about drift, and that suspend its repair.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "controller/cli/commands.h"
#include "controller/cli/drift_edits_view.h"
#include "controller/cli/drift_view.h"
#include "controller/operations/workspace.h"
#include "controller/playbook/duration.h"

namespace gpuform::controller {

StatusOr<int> RunDrift(const Options& options, Console& console) {
  if (options.drift.watch) return RunDriftWatch(options, console);
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, SelectHosts(options));
  ASSIGN_OR_RETURN(const auto states, ScanForDrift(hosts, options, console));
  console.Print(DriftText(states, UsesColor(STDOUT_FILENO)), DriftsJson(states));
  return DriftExitStatus(states);
}

StatusOr<int> RunDriftAccept(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, SelectHosts(options));
  if (hosts.size() != 1 || (options.hosts.empty() && !options.local))
    return Invalid("drift accept takes one host").Fix("Name the one that has the hotfix.");
  ASSIGN_OR_RETURN(const auto states, ScanForDrift(hosts, options, console));
  const HostDrift& only = states.front();
  // A host that is unreachable or failed must not read as one that has not drifted.
  if (only.state.drifts().empty() && DriftExitStatus(states) != 0) {
    console.Print(DriftText(states, UsesColor(STDOUT_FILENO)), DriftsJson(states));
    return DriftExitStatus(states);
  }
  return PrintEdits(only, options.playbook, console);
}

StatusOr<int> RunHold(const Options& options, Console& console) {
  const DriftOptions& given = options.drift;
  if (options.hosts.empty() && !options.local)
    return Invalid("hold needs the hosts to hold").Fix("Name them, or write `all`.");
  if (!given.release && given.duration.empty())
    return Invalid("a hold must end").Fix("Add --for 2h, or --release to lift one.");
  const auto seconds = given.release ? 0 : ParseSeconds(given.duration);
  if (!seconds)
    return Invalid("--for takes a time such as 30m or 2h, up to 168h, not '{}'", given.duration);
  ASSIGN_OR_RETURN(const auto states, HoldHosts(*seconds, options, console));
  std::string text;
  std::vector<HostReport> unanswered;
  for (const auto& [host, state, answered] : states) {
    if (!answered) {
      unanswered.push_back({host, state.report()});
      continue;
    }
    text += Format("{}: {}{}\n", host, state.has_hold() ? HoldText(state.hold()) : "not held",
                   state.policy().repair() ? "" : " (its playbook only reports drift)");
  }
  console.Print(text + RenderText(unanswered, View::kStatus, UsesColor(STDOUT_FILENO)),
                DriftsJson(states));
  return ExitStatus(unanswered, View::kStatus);
}

}  // namespace gpuform::controller
