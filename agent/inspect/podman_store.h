// Reads Podman's images and containers from its files. Podman itself is not asked, since each of
// its commands needs root's capabilities, writes to the store, and may mount file systems.
#pragma once

#include "agent/inspect/container_image.h"
#include "agent/inspect/processes.h"

namespace gpuform::agent {

class PodmanStore {
 public:
  // The store of that user, with those variables. `root` is the value of --root, or "". Fails if a
  // storage.conf cannot be read.
  static StatusOr<PodmanStore> Locate(const facts::Subject::User& user, const Settings& variables,
                                      const std::string& root);

  // These two give NotFound only if the store certainly lacks it.
  StatusOr<ContainerImage> FindImage(const std::string& reference) const;
  // A container by its name or id, with what it had at its last start.
  StatusOr<facts::Container> FindContainer(const std::string& name) const;

 private:
  // The store itself, and then those that only lend it images.
  Strings roots_;
};

// The container that `process` watches, if that is the conmon of one that runs. It works for any
// user's store.
std::optional<facts::Container> ContainerOfConmon(const RunningProcess& process,
                                                  const std::vector<RunningProcess>& processes);

}  // namespace gpuform::agent
