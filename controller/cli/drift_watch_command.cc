// `gpuform drift --watch`: prints each host's state, and again whenever that changes.
#include <unistd.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "controller/cli/commands.h"
#include "controller/cli/drift_view.h"

namespace gpuform::controller {
namespace {

std::string JsonLine(const HostDrift& host) {
  Json json = {{"schema", 1}};
  json.update(DriftsJson({host}));
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

// Remembers what has been printed of one host, so that only what differs is printed again.
class WatchedHost {
 public:
  // Empty if nothing that shows has changed.
  std::string TextOfUpdate(const HostDrift& host) {
    std::string text;
    for (const v1::DriftEvent& event : host.state.events()) {
      // Only a repair would not show in the state. Events from before the watch began are left out.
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
  // The number of the last event that was seen. Its time would not do: the node's clock may be
  // wrong.
  std::optional<uint64_t> last_event_;
};

}  // namespace

StatusOr<int> RunDriftWatch(const Options& options, Console& console) {
  std::map<std::string, WatchedHost> watched;
  return WatchDrift(options, console, [&](const HostDrift& host) {
    std::cout << (options.json ? JsonLine(host) : watched[host.host].TextOfUpdate(host))
              << std::flush;
    // Whoever read the pipe has gone.
    if (!std::cout) _exit(0);
  });
}

}  // namespace gpuform::controller
