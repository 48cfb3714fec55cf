// Keeps a DriftWatch.Watch stream to every host, and connects again when one is lost.
#pragma once

#include <chrono>

#include "controller/fleet/fleet.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

struct StreamOptions {
  // A host that misses three is lost. The pause between attempts grows to three as well.
  std::chrono::seconds heartbeat{10};
  // Certificates are checked and renewed by connecting, so a TLS connection lasts at most this.
  std::chrono::seconds lifetime{3600};
  // Attempts to connect that are begun together.
  size_t at_once = 32;
};

class Streams {
 public:
  struct News {
    // An index into the hosts.
    size_t host;
    // An error is a loss. Neither is told twice in a row.
    const StatusOr<v1::NodeState>& state;
  };

  // `tell` and `heartbeat` are called on one thread, and not after the destructor. That does not
  // wait for calls of `connect`, so what those use must stay until the process ends.
  static StatusOr<std::unique_ptr<Streams>> Start(const std::vector<Host>& hosts,
                                                  Fleet::Connector connect,
                                                  std::function<void(const News&)> tell,
                                                  std::function<void(size_t host)> heartbeat = {},
                                                  const StreamOptions& options = {});
  virtual ~Streams() = default;
};

}  // namespace gpuform::controller
