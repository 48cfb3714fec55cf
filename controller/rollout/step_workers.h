// The threads on which a rollout's steps run, one for each host that has a step. Use it from one
// thread.
#pragma once

#include <condition_variable>
#include <map>
#include <thread>

#include "controller/rollout/transitions.h"

namespace gpuform::controller {

class StepWorkers {
 public:
  // Each with the index of its host.
  using Results = std::vector<std::pair<size_t, StepResult>>;

  // The host must have no step running.
  void Start(size_t index, std::function<StepResult(const std::stop_token&)> step);
  // Asks the host's step to end early.
  void Cancel(size_t index) { threads_.at(index).request_stop(); }
  // The indexes of the hosts whose step has not been collected.
  std::vector<size_t> Running() const;
  // The results of the steps that have ended. It waits for one for `timeout` at most.
  Results Collect(std::chrono::milliseconds timeout);

 private:
  // Guards `results_`, to which the threads add.
  std::mutex mutex_;
  std::condition_variable step_ended_;
  Results results_;
  // Last, so that the threads end before what they use.
  std::map<size_t, std::jthread> threads_;
};

}  // namespace gpuform::controller
