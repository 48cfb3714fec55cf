#pragma once

#include <cstddef>
#include <functional>

namespace gpuform {

// Calls `work` for each index below `count`, on up to `width` threads, and waits for them all.
void InParallel(size_t count, size_t width, const std::function<void(size_t)>& work);

// How many threads of computing are worth having here, up to `most`.
size_t ProcessorsUpTo(size_t most);

}  // namespace gpuform
