#include "common/parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace gpuform {

void InParallel(size_t count, size_t width, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::jthread> others;
  for (size_t i = 1; i < std::min(count, width); ++i) others.emplace_back(drain);
  drain();
}

size_t ProcessorsUpTo(size_t most) {
  return std::clamp<size_t>(std::thread::hardware_concurrency(), 1, most);
}

}  // namespace gpuform
