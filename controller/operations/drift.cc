#include "controller/operations/drift.h"

#include <unistd.h>

#include "common/findings.h"
#include "controller/operations/connections.h"
#include "controller/operations/workspace.h"
#include "controller/transport/drift_client.h"
#include "controller/watch/streams.h"

namespace gpuform::controller {
namespace {

StatusOr<std::vector<HostDrift>> AskEachHost(
    const std::vector<Host>& hosts, const std::function<StatusOr<v1::NodeState>(DriftClient)>& ask,
    const Options& options, UserInterface& user) {
  ASSIGN_OR_RETURN(const auto fleet, ConnectFleet(hosts, FleetAccess::kRead, options, user));
  std::vector<HostDrift> results(hosts.size());
  fleet->ForEach([&](Fleet::Member& member, Progress::Task&) {
    ASSIGN_OR_RETURN(results[fleet->IndexOf(member)].state, ask(DriftClient(member.client())));
    return OkStatus();
  });
  for (const Fleet::Member& member : fleet->members()) {
    HostDrift& result = results[fleet->IndexOf(member)];
    result.host = member.host.name;
    result.answered = member.active();
    if (!result.answered) *result.state.mutable_report() = member.report;
  }
  return results;
}

HostDrift FromStream(const Host& host, const StatusOr<v1::NodeState>& state) {
  if (state.ok()) return {host.name, *state};
  HostDrift lost = {.host = host.name, .answered = false};
  v1::Report& report = *lost.state.mutable_report();
  AddFailure(report, state.status(), FindingId::kNodeError);
  if (absl::IsUnavailable(state.status())) report.set_state(v1::Report::UNREACHABLE);
  return lost;
}

}  // namespace

StatusOr<std::vector<HostDrift>> ScanForDrift(const std::vector<Host>& hosts,
                                              const Options& options, UserInterface& user) {
  const auto scan = [&](DriftClient node) { return node.Scan(options.drift.deep); };
  return AskEachHost(hosts, scan, options, user);
}

StatusOr<std::vector<HostDrift>> HoldHosts(uint32_t seconds, const Options& options,
                                           UserInterface& user) {
  v1::HoldRequest request;
  request.set_seconds(seconds);
  request.set_actor(Actor());
  request.set_reason(Printable(options.drift.reason));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, SelectHosts(options));
  const auto hold = [&](DriftClient node) { return node.Hold(request); };
  return AskEachHost(hosts, hold, options, user);
}

Status WatchDrift(const Options& options, UserInterface& user,
                  const std::function<void(const HostDrift&)>& on_state) {
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, SelectHosts(options));
  if (hosts.empty()) return Invalid("no host is selected").Fix("Add hosts to the inventory.");
  ASSIGN_OR_RETURN(const Fleet::Connector connect, MakeConnector(hosts, options, user));
  const auto pass_on = [&](const auto& update) {
    on_state(FromStream(hosts[update.host], update.state));
  };
  ASSIGN_OR_RETURN(const auto streams,
                   Streams::Start(hosts, connect, pass_on, {}, {.at_once = options.parallel}));
  // Nothing needs cleaning up, so a signal's default action ends the watch.
  while (true) pause();
}

}  // namespace gpuform::controller
