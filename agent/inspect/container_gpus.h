// Works out whether an engine can give a container the GPUs that it asks for. Both functions fill
// in the container's gets_gpus, cdi_devices and toolkit_fault. Its variables must be known.
#pragma once

#include "agent/inspect/docker_daemon.h"

namespace gpuform::agent {

// `program` is Podman's path, and `cdi_folders` are those on its command line.
void ResolvePodmanGpus(const std::string& program, const Strings& cdi_folders,
                       facts::Container& container);
void ResolveDockerGpus(const DockerDaemon::Info& daemon, facts::Container& container);

// Whether the container gets GPUs in any way. NVIDIA's runtime gives them by a variable, which its
// images set.
bool AsksForGpus(const facts::Container& container);

}  // namespace gpuform::agent
