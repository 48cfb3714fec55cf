// Installs a driver where that changes nothing: on overlays in memory, with no network, no systemd
// and no power over the kernel. So a package that does not install, or a module that does not
// compile, is known while the host still serves.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// The hidden subcommand of the agent that does it.
inline constexpr char kRehearseDriverCommand[] = "rehearse-driver";

// Refuses unless `change.to` installs, and gives each of the kernels modules of its version that
// the kernel would accept. What DKMS has built is kept in blobs, and added to `change.to`.
Status RehearseDriverInstall(const Layout& layout, stored::DriverSwitch& change);

// The main function of that subcommand.
int ServeDriverRehearsal(const Layout& layout);

}  // namespace gpuform::agent
