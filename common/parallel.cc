#include "common/parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace gpuform {

void InParallel(size_t count, size_t width, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto run_remaining = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::jthread> helpers;
  for (size_t i = 1; i < std::min(count, width); ++i) helpers.emplace_back(run_remaining);
  run_remaining();
}

size_t ProcessorsUpTo(size_t limit) {
  return std::clamp<size_t>(std::thread::hardware_concurrency(), 1, limit);
}

}  // namespace gpuform
