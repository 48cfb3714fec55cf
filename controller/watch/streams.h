// Keeps a DriftWatch.Watch stream to every host, and connects again when one is lost.
#pragma once

#include <chrono>

#include "controller/fleet/fleet.h"
#include "controller/watch/host_changes.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

struct StreamOptions {
  // A host that misses three heartbeats is unreachable. The pause between attempts to reconnect
  // grows to three heartbeats as well.
  std::chrono::seconds heartbeat{10};
  // Certificates are checked and renewed by connecting, so a TLS connection lasts at most this.
  std::chrono::seconds lifetime{3600};
  // How many attempts to connect may be at work at once.
  size_t at_once = 32;
};

class Streams {
 public:
  struct Update {
    // The host's id. For those that Start was given, it is their index.
    size_t host;
    // An error means that the host is unreachable. The same state or error never comes twice in a
    // row.
    const StatusOr<v1::NodeState>& state;
  };

  // The streams run until the result is destroyed. `on_update` and `on_heartbeat` are called on one
  // thread, and never after that. The destructor does not wait for calls of `connect`, so whatever
  // those use must stay until the process ends. Refused if the limit on open files is too low.
  static StatusOr<std::unique_ptr<Streams>> Start(
      const std::vector<Host>& hosts, Fleet::Connector connect,
      std::function<void(const Update&)> on_update,
      std::function<void(size_t host)> on_heartbeat = {}, const StreamOptions& options = {});
  virtual ~Streams() = default;

  // Soon ends the streams of the hosts that were removed, and opens those of the added ones. The
  // others are left alone. Safe to call from any thread.
  virtual void Change(HostChanges changes) = 0;
};

}  // namespace gpuform::controller
