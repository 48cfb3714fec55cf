// The slow scan, for damage that leaves a file's metadata as it was.
#pragma once

#include "agent/engine/store.h"

namespace gpuform {

// Hashes the files of the live trees that no other scan would read, at that rate; 0 is no limit.
// True as soon as one differs from its record.
bool FindSilentDamage(const Records& records, uint32_t mebibytes_per_second);

}  // namespace gpuform
