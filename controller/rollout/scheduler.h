// Decides what a rollout does next. It reads no clock, file or node. transitions.h has the other
// ways in which a schedule changes.
#pragma once

#include <vector>

#include "controller/rollout/schedule_editor.h"

namespace gpuform::controller {

// It is to be stored before anything is started.
struct Decision {
  // The hosts that it has changed, as they were before.
  ScheduleEditor::Originals before;
  // Indexes of the hosts whose `step` is to be started.
  std::vector<size_t> start;
  // Indexes of the hosts whose running step is no longer wanted.
  std::vector<size_t> cancel;
  // When to decide again even if no step has ended. 0 means never.
  int64_t wake_at = 0;
  // No step runs or will: the rollout has ended, or its `reason` says why it cannot go on.
  bool over = false;
  // It has stopped waiting for hosts that are out of service.
  bool gives_up_on_budget = false;
};

// Makes one decision after another, by editing a schedule in place. Each costs only as much as has
// changed since the last. So only the hosts that are next are told why they wait, unless the
// rollout's mode changes; WithWaitsExplained tells the others.
class Scheduler {
 public:
  // `schedule` must outlive the scheduler, and keep its hosts, budgets and pools.
  explicit Scheduler(Schedule& schedule);

  const Schedule& schedule() const { return schedule_; }
  const Pools& pools() const { return editor_.census().pools(); }

  // One of these must follow each change that is made to the schedule from outside.
  void OnHostChanged(size_t index);
  void OnAnythingChanged();
  void SetHealth(size_t index, Health health);
  // While another rollout is at work on some of the hosts, it may yet free a budget, so this one
  // waits for that.
  void set_others_at_work(bool at_work) { others_at_work_ = at_work; }

  // `now` is in milliseconds since 1970.
  Decision Decide(int64_t now);
  // Takes back the latest decision. Nothing else may have changed since.
  void Undo(const Decision& decision);

 private:
  class Round;
  // What Undo restores besides the hosts.
  struct Checkpoint {
    Schedule::Mode mode = Schedule::Mode::kRunning;
    std::string reason;
    std::set<size_t> due;
    bool explains_all = false;
  };

  Schedule& schedule_;
  ScheduleEditor editor_;
  // The mode by which the census has counted.
  Schedule::Mode counted_mode_;
  // The replicas that the next decision must look at, besides those that change before it.
  std::set<size_t> due_;
  bool explains_all_ = true;
  bool others_at_work_ = false;
  Checkpoint checkpoint_;
};

// `schedule`, with each waiting host saying why it waits.
Schedule WithWaitsExplained(Schedule schedule);

struct Prediction {
  // The schedule when nothing is left to do, with each host's batch.
  Schedule end;
  // Indexes of the hosts, in the order in which their switches begin.
  std::vector<size_t> order;
};

// Plays `schedule` through as if every step succeeded.
Prediction Predict(Schedule schedule);

}  // namespace gpuform::controller
