// The slow scan, for damage that leaves a file's metadata as it was.
#pragma once

#include "agent/engine/store.h"
#include "agent/host/layout.h"

namespace gpuform::agent {

// Hashes the files of the live trees and of the baselines, at that rate; 0 is no limit.
// True as soon as one differs from its record.
bool FindSilentDamage(const Layout& layout, const Records& records, uint32_t mebibytes_per_second);

}  // namespace gpuform::agent
