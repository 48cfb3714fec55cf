// Asks Docker's daemon about its images and containers, through its socket. It sends only GET
// requests. Docker's files are not read, since their layout depends on its image store.
#pragma once

#include "agent/inspect/container_image.h"
#include "common/version.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

class DockerDaemon {
 public:
  struct Info {
    Version version;
    Strings runtimes;
    std::string default_runtime;
    // Empty if it does not use CDI.
    Strings cdi_folders;
  };

  // An empty `socket` means the usual one. A request to a socket that systemd holds would start the
  // daemon, so the caller must know that it runs.
  explicit DockerDaemon(std::string socket);

  StatusOr<Info> ReadInfo() const;
  // These two give NotFound only if the daemon says that it has none.
  StatusOr<ContainerImage> FindImage(const std::string& reference) const;
  StatusOr<facts::Container> FindContainer(const std::string& name) const;
  StatusOr<std::vector<facts::Container>> ListRunning() const;

 private:
  StatusOr<Document> Get(const std::string& path) const;

  std::string socket_;
};

// Reads the daemon's answer to /containers/NAME/json.
facts::Container ContainerInAnswer(const Document& answer);

}  // namespace gpuform::agent
