// Reads what surrounds the GPUs: the kind of machine, the PCI bridges above them, and Fabric
// Manager.
#pragma once

#include <string>
#include <string_view>

#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// The kind of container that this runs in, such as "docker", or "".
std::string ContainerKind();

// Reads only what the kernel gives. The bridges' ACS takes CAP_SYS_ADMIN, so no sandbox can do
// this.
probe::HostSettings ReadHostSettings(const probe::Gpus& gpus);

// Whether the bridge whose configuration space is `config` sends peer traffic up to the processor.
bool RedirectsPeerTraffic(std::string_view config);

}  // namespace gpuform::agent
