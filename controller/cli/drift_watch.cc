// `gpuform drift --watch`: prints each host's state, and again whenever that changes.
#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "common/findings.h"
#include "controller/cli/commands.h"
#include "controller/cli/drift_view.h"
#include "controller/cli/workspace.h"
#include "controller/watch/streams.h"

namespace gpuform::controller {
namespace {

HostState WatchedState(const Host& host, const StatusOr<v1::NodeState>& news) {
  if (news.ok()) return {host.name, *news};
  HostState lost = {.host = host.name, .answered = false};
  v1::Report& report = *lost.state.mutable_report();
  AddFailure(report, news.status(), "node.error");
  if (absl::IsUnavailable(news.status())) report.set_state(v1::Report::UNREACHABLE);
  return lost;
}

std::string JsonLine(const HostState& host) {
  Json json = {{"schema", 1}};
  json.update(DriftsJson({host}));
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

// What a person has been shown of one host.
class Shown {
 public:
  // Empty if nothing that shows has changed.
  std::string News(const HostState& host) {
    std::string text;
    for (const v1::DriftEvent& event : host.state.events()) {
      // The state says the rest, and what came before the watch began is no news.
      if (last_event_ && event.number() > *last_event_ &&
          event.kind() == v1::DriftEvent::REPAIRED) {
        text += Printable(Format("{} {}: repaired: {}\n", Timestamp(event.at() / 1000), host.host,
                                 event.summary()));
      }
    }
    const auto& events = host.state.events();
    if (host.answered) last_event_ = events.empty() ? 0 : events.rbegin()->number();
    const std::string state = DriftText({host}, UsesColor(STDOUT_FILENO));
    return std::exchange(state_, state) == state ? text
                                                 : Format("{}{} {}", text, Timestamp(), state);
  }

 private:
  std::string state_;
  // Its number, since the node's clock may be wrong.
  std::optional<uint64_t> last_event_;
};

}  // namespace

StatusOr<int> WatchDrift(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, inventory.Select(options.hosts));
  if (hosts.empty()) return Invalid("no host is selected").Fix("Add hosts to the inventory.");
  ASSIGN_OR_RETURN(const Fleet::Connector connect, MakeConnector(hosts, options, console));
  std::vector<Shown> shown(hosts.size());
  const auto tell = [&](const Streams::News& news) {
    const HostState host = WatchedState(hosts[news.host], news.state);
    std::cout << (options.json ? JsonLine(host) : shown[news.host].News(host)) << std::flush;
    // Whoever read the pipe has gone.
    if (!std::cout) _exit(0);
  };
  ASSIGN_OR_RETURN(const auto streams,
                   Streams::Start(hosts, connect, tell, {}, {.at_once = options.parallel}));
  // It holds nothing that a signal could lose.
  while (true) pause();
}

}  // namespace gpuform::controller
