// Carries out a stored rollout. It asks the scheduler what to do, stores the answer, and only then
// starts the steps, each on a thread of its own. So a controller that is killed has done nothing
// that the store does not know of. Use it from one thread.
#pragma once

#include <condition_variable>
#include <set>
#include <thread>

#include "controller/rollout/host_executor.h"
#include "controller/rollout/scheduler.h"
#include "controller/rollout/store.h"

namespace gpuform::controller {

class RolloutRunner {
 public:
  // `store` must control `rollout`, and both must outlive the runner. For a new rollout, `agents`
  // has the open connections, in the order of its hosts; any may be null. For a resumed one it is
  // empty.
  RolloutRunner(Rollout& rollout, RolloutStore& store,
                std::vector<std::unique_ptr<AgentClient>> agents, HostExecutor::Context context);

  // Returns when the rollout has ended, or has paused or stopped and every step has ended. The
  // first Ctrl-C pauses it. An error means that it could not be stored.
  Status Run();

 private:
  // Waits briefly, and applies to the schedule whatever has happened meanwhile. Returns whether the
  // scheduler has anything new to decide on.
  StatusOr<bool> CollectEvents();
  // Applies a Ctrl-C, or a pause or abort from another terminal. Returns whether there was one.
  StatusOr<bool> ApplyControlRequest();
  void OnStepEnded(size_t index, const StepResult& result);
  // Whether `decision` rests on health that is too old to trust.
  bool NeedsHealthPoll(const Decision& decision) const;
  Status RefreshHealth();
  StatusOr<std::set<std::string>> HostsOutForOtherRollouts();
  StatusOr<Decision> DecideAndStore();
  void PrintProgressLines();
  // `before` is the schedule from which `decision` was made.
  void StartAndCancelSteps(const Schedule& before, const Decision& decision);
  // Queues a line of history for the next Store. It replaces any line with the same key.
  void AddHistory(const std::string& key, size_t index);
  Status Store();

  Rollout& rollout_;
  RolloutStore& store_;
  const HostExecutor::Context context_;
  std::vector<std::unique_ptr<HostExecutor>> executors_;
  int64_t wake_at_ = 0;
  // When the hosts' health was last polled. 0 once a step has ended since.
  int64_t polled_at_ = 0;
  bool has_polled_ = false;
  // The schedule as the progress lines have told it so far.
  Schedule printed_;
  // These two are not stored yet.
  std::vector<size_t> changed_members_;
  std::vector<std::pair<std::string, rollout::Entry>> history_;

  // Guards `results_`, to which the workers add.
  std::mutex mutex_;
  std::condition_variable step_ended_;
  std::vector<std::pair<size_t, StepResult>> results_;
  // Last, so that the threads end before what they use.
  std::vector<std::jthread> workers_;
};

}  // namespace gpuform::controller
