// Carries a stored rollout out: asks the scheduler, stores its answer, and only then starts steps.
// Use it from one thread.
#pragma once

#include <condition_variable>
#include <set>
#include <thread>

#include "controller/rollout/escort.h"
#include "controller/rollout/scheduler.h"
#include "controller/rollout/store.h"

namespace gpuform::controller {

class Runner {
 public:
  // `store` must control `rollout`. `agents` has one for each turn, or is empty; any may be null.
  Runner(Rollout& rollout, RolloutStore& store, std::vector<std::unique_ptr<AgentClient>> agents,
         Escort::Means means);

  // Returns when the rollout has ended, or has paused or stopped and every step has ended. The
  // first Ctrl-C pauses it. An error means that it could not be stored.
  Status Run();

 private:
  // Applies what has happened since the last decision. Returns whether there was anything.
  StatusOr<bool> Listen();
  StatusOr<bool> TakeWish();
  void Ended(int index, const StepResult& result);
  bool WantsSurvey(const Decision& decision) const;
  Status Survey();
  // The hosts that other rollouts have out of service.
  StatusOr<std::set<std::string>> OutForOthers();
  StatusOr<Decision> DecideAndStore();
  void Follow(const Schedule& before, const Decision& decision);
  Status Store();

  Rollout& rollout_;
  RolloutStore& store_;
  const Escort::Means means_;
  std::vector<std::unique_ptr<Escort>> escorts_;
  int64_t wake_at_ = 0;
  // When it last asked who is down. 0 once a step has ended since.
  int64_t surveyed_at_ = 0;
  bool surveyed_ = false;
  // As the plain lines have told it.
  Schedule told_;
  // Not stored yet.
  std::vector<int> changed_members_;
  std::vector<std::pair<std::string, rollout::Entry>> entries_;

  std::mutex mutex_;
  std::condition_variable step_ended_;
  std::vector<std::pair<int, StepResult>> results_;
  // Last, so that they end before what they use.
  std::vector<std::jthread> workers_;
};

}  // namespace gpuform::controller
