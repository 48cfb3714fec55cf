// The change that a node makes by itself: its active stack again, from the archives that it holds.
#pragma once

#include "agent/state/change_log.h"

namespace gpuform::agent {

// What was installed by hand in a managed environment stays in the old tree, and is listed in
// Plan.losses. It installs no OS package, and never starts a service that someone stopped. Without
// `may_restart` it touches no service. With it, it restarts those that are down, if their files are
// restored or they are among `affected`. The outcome is UNCHANGED if there is nothing to put back.
v1::Report RestoreActiveStack(const Layout& layout, bool may_restart, const Strings& affected,
                              const Caller& caller);

}  // namespace gpuform::agent
