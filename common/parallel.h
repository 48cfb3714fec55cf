// A parallel for-loop.
#pragma once

#include <cstddef>
#include <functional>

namespace gpuform {

// Calls `work` for each index below `count`, on up to `width` threads, and waits for them all.
void InParallel(size_t count, size_t width, const std::function<void(size_t)>& work);

// The number of processors on this machine, but at least 1 and at most `limit`.
size_t ProcessorsUpTo(size_t limit);

}  // namespace gpuform
