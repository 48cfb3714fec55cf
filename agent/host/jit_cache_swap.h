// Swaps the compilers' output in a JIT cache when the stack changes, since kernels built with one
// stack can break another. The old output is kept beside the cache's folder, under its stack's key,
// so that a return to that stack finds its cache warm. Anything else in the folder stays where it
// is.
//
// The service's user may rename or link anything there meanwhile: see safe_path.h.
#pragma once

#include <sys/types.h>

#include <optional>

#include "common/status.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// The path at which the cache in `folder` is kept for the stack with that key.
std::string KeptCachePath(const std::string& folder, const std::string& key);
// Returns nothing unless a real folder, and not a link to one, is there.
std::optional<uid_t> OwnerOfFolder(const std::string& path);

// Records in `swap` whether the cache exists, and clears the names that the swap will use. Call it
// before the swap is written to the journal.
Status PrepareSwap(stored::CacheSwap& swap);
// Durably sets the old stack's output aside, and brings in any that was kept for the new stack.
// After a failure it may be half made.
Status SwapCache(const stored::CacheSwap& swap);
// Brings the old stack's output back, whether the swap was made, half made or never begun. Safe to
// repeat.
Status UndoSwap(const stored::CacheSwap& swap);

// Durably deletes the compilers' output in a cache that was set aside, and the folder too if that
// was all. Safe to repeat.
Status EmptyKeptCache(const std::string& kept);

}  // namespace gpuform::agent
