// Exchanges what compilers have written in a JIT cache for what they wrote with another stack. That
// waits beside the live folder, under its stack's key, so that returning to a stack finds its cache
// warm. Whatever else the folder holds stays where it is.
//
// The service's user may rename or link anything there meanwhile: see safe_path.h.
#pragma once

#include <sys/types.h>

#include <optional>

#include "common/status.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

std::string KeptCache(const std::string& folder, const std::string& key);
// Unset unless a folder, and not a link to one, stands there.
std::optional<uid_t> OwnerOfFolder(const std::string& path);

// Call it before the swap is written to the journal.
Status PrepareSwap(stored::CacheSwap& swap);
Status Swap(const stored::CacheSwap& swap);
// Whether the swap was made, half made or never begun. Safe to repeat.
Status UndoSwap(const stored::CacheSwap& swap);

// Durably deletes the compilers' output in a cache that was set aside, and the folder too if that
// was all. Safe to repeat.
Status EmptyKeptCache(const std::string& kept);

}  // namespace gpuform::agent
