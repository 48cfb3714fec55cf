// Reads what surrounds the GPUs: the kind of machine, the PCI bridges above them, NVSwitches and
// Fabric Manager.
#pragma once

#include <string>
#include <string_view>

#include "agent/host/layout.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// The kind of container that this runs in, such as "docker", or "".
std::string ContainerKind();

// Reads only what the kernel gives. The bridges' ACS takes CAP_SYS_ADMIN, so no sandbox can do
// this.
probe::HostSettings ReadHostSettings(const probe::Gpus& gpus);

bool HasNvswitches(const Layout& layout);
// Whether it reaches its NVSwitches through InfiniBand devices, as B200 and later do.
bool HasNvswitchesBehindBridges(const Layout& layout);

// Whether the bridge whose configuration space is `config` sends peer traffic up to the processor.
bool RedirectsPeerTraffic(std::string_view config);

}  // namespace gpuform::agent
