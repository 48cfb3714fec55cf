// The automatic repair of drift: the node puts its active stack back by itself, from the archives
// that it holds.
#pragma once

#include "agent/state/change_log.h"

namespace gpuform::agent {

// Installs no OS package, and never starts a service that someone has stopped. Without
// `may_restart` it touches no service. With it, it restarts a service that is down if its files are
// restored or it is in `affected`. Packages that were installed by hand in a managed environment
// stay in the old tree, and are listed in Plan.losses. The outcome is UNCHANGED if there is nothing
// to put back.
v1::Report RestoreActiveStack(const Layout& layout, bool may_restart, const Strings& affected,
                              const Caller& caller);

}  // namespace gpuform::agent
