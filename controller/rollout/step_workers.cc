#include "controller/rollout/step_workers.h"

namespace gpuform::controller {

void StepWorkers::Start(size_t index, std::function<StepResult(const std::stop_token&)> step) {
  threads_[index] =
      std::jthread([this, index, step = std::move(step)](const std::stop_token& stop) {
        StepResult result = step(stop);
        const std::lock_guard lock(mutex_);
        results_.emplace_back(index, std::move(result));
        step_ended_.notify_one();
      });
}

std::vector<size_t> StepWorkers::Running() const {
  std::vector<size_t> indexes;
  for (const auto& [index, thread] : threads_) indexes.push_back(index);
  return indexes;
}

StepWorkers::Results StepWorkers::Collect(std::chrono::milliseconds timeout) {
  Results results;
  {
    std::unique_lock lock(mutex_);
    step_ended_.wait_for(lock, timeout, [&] { return !results_.empty(); });
    results.swap(results_);
  }
  for (const auto& [index, result] : results) threads_.erase(index);
  return results;
}

}  // namespace gpuform::controller
