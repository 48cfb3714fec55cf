// The daemon's slow scan. It finds damage that left a file's metadata unchanged, such as a disk
// error, which neither inotify nor any other scan would see.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// Hashes the files of the live trees and of the baselines, at that rate; 0 means no limit. Returns
// true as soon as one differs from its record. A deep full scan must then say which.
bool FindSilentDamage(const Layout& layout, const Records& records, uint32_t mebibytes_per_second);

}  // namespace gpuform::agent
